//! Our own reads of a disk: its start, its end, and blocks between.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

pub const BLOCK: u64 = 4096;
pub const MIB: u64 = 1 << 20;
/// The most that EBS does as one operation.
const READ: usize = 256 << 10;

/// What one block looks like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Look {
    Zeros,
    /// As a new encrypted volume can read, and as ciphertext does.
    Random,
    Data,
}

pub fn look(block: &[u8]) -> Look {
    static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];
    if ZEROS.starts_with(block) {
        return Look::Zeros;
    }
    let mut counts = [0_u32; 256];
    block.iter().for_each(|byte| counts[usize::from(*byte)] += 1);
    let expected = block.len() as f64 / 256.0;
    let chi_square: f64 = counts.iter().map(|count| (f64::from(*count) - expected).powi(2) / expected).sum();
    // Random bytes score 255, give or take 23. One sector of zeros in a block scores over 15,000.
    if chi_square < 480.0 { Look::Random } else { Look::Data }
}

/// Blocks by their offset. Those of zeros share their memory.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Sample(pub BTreeMap<u64, Arc<[u8]>>);

impl std::fmt::Debug for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Sample({} blocks)", self.0.len())
    }
}

impl Sample {
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let size = file.seek(SeekFrom::End(0))?;
        if size < 2 * MIB {
            return Err(io::Error::other(format!("it has only {size} bytes")));
        }
        // Read-ahead would turn each small read into a large one.
        let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
        let tail = (size - MIB) / BLOCK * BLOCK;
        let between = offsets_between(size).into_iter().filter(|at| *at < tail).map(|at| (at, 2 * BLOCK));
        let ends = [0..MIB, tail..size].into_iter().flat_map(|end| end.step_by(READ)).map(|at| (at, READ as u64));
        let (mut blocks, mut buffer) = (BTreeMap::new(), vec![0; READ]);
        let zeros: Arc<[u8]> = buffer[..BLOCK as usize].into();
        let keep = |block: &[u8]| if *block == *zeros { zeros.clone() } else { block.into() };
        let reads = Vec::from_iter(ends.chain(between));
        // Asked for together, they take the volume's latency once and not a hundred times.
        for (start, length) in &reads {
            let _ = posix_fadvise(&file, *start as i64, *length as i64, PosixFadviseAdvice::POSIX_FADV_WILLNEED);
        }
        for (start, length) in reads {
            let bytes = &mut buffer[..length.min(size - start) as usize];
            file.read_exact_at(bytes, start)?;
            blocks.extend((start..).step_by(BLOCK as usize).zip(bytes.chunks(BLOCK as usize).map(keep)));
        }
        Ok(Self(blocks))
    }

    /// The look that every block shares, or else what was found.
    pub fn uniform(&self) -> Result<Look, String> {
        let looks: Vec<_> = self.0.iter().map(|(offset, block)| (*offset, look(block))).collect();
        let first = |wanted: Look| looks.iter().find(|(_, look)| *look == wanted).map(|(offset, _)| *offset);
        match (first(Look::Data), first(Look::Random), first(Look::Zeros)) {
            (None, None, _) => Ok(Look::Zeros),
            (None, Some(_), None) => Ok(Look::Random),
            (Some(offset), ..) | (None, Some(offset), Some(_)) => {
                Err(self.remnant().map_or_else(|| format!("data with no signature, at byte {offset}"), str::to_owned))
            }
        }
    }

    /// Names what is left of something whose primary header is gone.
    fn remnant(&self) -> Option<&'static str> {
        self.0.values().filter(|block| look(block) == Look::Data).find_map(|block| {
            let has = |at: usize, magic: &[u8]| block.get(at..at + magic.len()) == Some(magic);
            let in_any_sector = |magic: &[u8]| (0..block.len()).step_by(512).any(|at| has(at, magic));
            [
                (is_ext_superblock(block), "a backup superblock of an ext filesystem"),
                (has(0, b"XFSB"), "a backup superblock of an XFS filesystem"),
                (has(64, b"_BHRfS_M"), "a backup superblock of a btrfs filesystem"),
                (in_any_sector(b"EFI PART"), "a GPT header"),
                (in_any_sector(&0xa92b_4efc_u32.to_le_bytes()), "a RAID superblock"),
            ]
            .into_iter()
            .find_map(|(found, name)| found.then_some(name))
        })
    }
}

pub fn is_ext_superblock(block: &[u8]) -> bool {
    block.get(56..58) == Some(&[0x53, 0xef])
}

/// Powers of two are where backup superblocks, partitions and payloads start. The rest are evenly spread.
fn offsets_between(size: u64) -> BTreeSet<u64> {
    let powers = (20..64).map(|power| 1 << power);
    powers.chain((1..64).map(|part| size / 64 * part / BLOCK * BLOCK)).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn noise(seed: u64, length: usize) -> Vec<u8> {
        let mut state = seed | 1;
        let mut next = || {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            state.to_le_bytes()
        };
        (0..length / 8).flat_map(|_| next()).collect()
    }

    fn judge(background: &[u8], offset: u64, bytes: &[u8]) -> Result<Look, String> {
        let disk = tempfile::NamedTempFile::new().unwrap();
        disk.as_file().set_len(8 * MIB).unwrap();
        disk.as_file().write_all_at(background, 0).unwrap();
        disk.as_file().write_all_at(bytes, offset).unwrap();
        Sample::read(disk.path()).unwrap().uniform()
    }

    #[test]
    fn only_a_disk_that_looks_the_same_throughout_is_uniform() {
        let random = noise(7, 8 * MIB as usize);
        assert_eq!(judge(&[], 0, &[]), Ok(Look::Zeros));
        assert_eq!(judge(&random, 0, &[]), Ok(Look::Random));
        for offset in [0, MIB - 1, 4 * MIB, 8 * MIB - 1] {
            assert!(judge(&[], offset, &[1]).is_err(), "one byte at {offset}");
        }
        assert!(judge(&random, 0, &[0; 512]).is_err(), "a wiped header over ciphertext");
        assert!(judge(&random[..MIB as usize], 0, &[]).is_err(), "ciphertext on part of a disk");
        assert_eq!(judge(&[], 8 * MIB - 512, b"EFI PART"), Err("a GPT header".into()));
    }
}

//! Whatever a disk holds, it is adopted or refused, and never overwritten.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use nix::unistd::{Whence, lseek};
use pcboot_lab::{InstanceSpec, Volume, VolumeSpec};

use crate::support::{Checks, Node, Result, assert_has, case, raid_entry, storage, volume_entry};

/// The least that XFS accepts, with room for an array's header.
const BYTES: u64 = 320 << 20;
const PRIVATE: &str = ", export: false";

/// An attached volume that the test can rewrite from outside.
struct Disk<'a> {
    node: &'a Node,
    volume: Volume,
    device: String,
    file: File,
}

impl<'a> Disk<'a> {
    fn new(node: &'a Node, name: &str, spec: VolumeSpec) -> Result<Self> {
        let volume = node.cloud.add_volume(spec)?;
        let file = File::options().read(true).write(true).open(&volume.file)?;
        file.set_len(BYTES)?;
        Ok(Self { device: node.attach(&volume, name)?, node, volume, file })
    }

    /// Zeroes it, then runs `script` with the device as `$d`.
    fn holds(&self, script: &str) -> Result<()> {
        self.file.set_len(0).and_then(|()| self.file.set_len(BYTES))?;
        let reread = "blockdev --flushbufs $d; flock $d blockdev --rereadpt $d";
        self.node.sh(&format!("d={}; {reread}; {script}; sync $d; udevadm settle", self.device)).map(drop)
    }

    fn fill_with_noise(&self) -> Result<()> {
        std::io::copy(
            &mut File::open("/dev/urandom")?.take(BYTES),
            &mut File::options().write(true).open(&self.volume.file)?,
        )?;
        self.node.sh(&format!("blockdev --flushbufs {}", self.device)).map(drop)
    }

    /// Covers every byte. Holes are zeros, and are not read.
    fn checksum(&self) -> Result<u32> {
        let (mut hasher, mut offset, mut chunk) = (flate2::Crc::new(), 0, vec![0; 1 << 20]);
        while let Ok(start) = lseek(&self.file, offset, Whence::SeekData) {
            let count = self.file.read_at(&mut chunk, start as u64)?;
            hasher.update(&start.to_le_bytes());
            hasher.update(&chunk[..count]);
            offset = start + count as i64;
        }
        Ok(hasher.sum())
    }

    fn config(&self, more: &str) -> String {
        storage(&[volume_entry("/data", &self.volume, &format!("{PRIVATE}{more}"))])
    }
}

fn array(level: u8, disks: [&Disk; 2]) -> String {
    storage(&[raid_entry("/data", level, &disks.map(|disk| &disk.volume), PRIVATE)])
}

#[track_caller]
fn assert_refused(config: &str, disks: &[&Disk], words: &[&str]) -> Result<()> {
    let checksums = || disks.iter().map(|disk| disk.checksum()).collect::<Result<Vec<_>>>();
    let before = checksums()?;
    disks[0].node.pcboot("step mount", config)?.fails(1, words);
    assert_eq!(checksums()?, before, "{config}");
    Ok(())
}

fn release(node: &Node) -> Result<()> {
    node.sh("umount /data /copy 2>/dev/null || :; udevadm settle; mdadm --stop --scan; udevadm settle").map(drop)
}

const WITH_FILE: &str = "mount $d /mnt; echo kept >/mnt/file; umount /mnt";

fn assert_adopted(node: &Node, config: &str, words: &[&str]) -> Result<()> {
    node.pcboot("step mount", config)?.fails(0, words);
    assert_eq!(node.sh("cat /data/file")?, "kept");
    release(node)
}

#[test]
fn no_content_is_ever_overwritten() -> Result<()> {
    let node = Node::boot(InstanceSpec::default())?;
    // Encrypted and new, so that each refusal stands against the strongest evidence for formatting.
    let fresh = VolumeSpec { key: Some(node.cloud.add_key("alias/wx")), ..Default::default() };
    let (a, b) = (Disk::new(&node, "/dev/sdf", fresh.clone())?, Disk::new(&node, "/dev/sdg", fresh)?);
    case("signatures and leftovers are refused, alone and as a member", || signatures(&a, &b))?;
    case("arrays of every superblock version are adopted whole, and refused in part", || arrays(&a, &b))?;
    case("filesystems are adopted, two copies of one XFS included", || filesystems(&a, &b))?;
    case("pcboot's own half-made work is redone, unless the disk has been used since", || half_made(&a, &b))?;
    case("pseudorandom content is formatted only on a new encrypted volume", || noise(&a, &b))?;
    case("a disk that cannot be read, is held, or is shared is refused", || out_of_reach(&a))
}

fn signatures(a: &Disk, b: &Disk) -> Result<()> {
    let table = |lines: &str| format!("printf '{lines}' | flock $d sfdisk -q $d; udevadm settle");
    let wipe = "dd if=/dev/zero of=$d bs=64k count=1 status=none";
    let zfs_uberblocks = r"for k in $(seq 128 8 250); do printf '\x0c\xb1\xba\0\0\0\0\0\x88\x13' | dd of=$d bs=1k seek=$k status=none; done";
    for (script, found) in [
        ("echo key | cryptsetup -q luksFormat --type luks1 --pbkdf-force-iterations 1000 $d -".into(), "crypto_LUKS"),
        ("pvcreate -q $d".into(), "LVM2_member"),
        ("mkswap -q $d".into(), "swap"),
        (zfs_uberblocks.into(), "zfs_member"),
        (format!("mkfs.ext4 -q -b 4096 $d; {wipe}"), "a backup superblock of an ext filesystem"),
        (format!("mkfs.xfs -q $d; {wipe}"), "a backup superblock of an XFS filesystem"),
        ("echo results | dd of=$d bs=1M seek=160 status=none".into(), "data with no signature"),
        ("mkfs.ext4 -q $d; printf _BHRfS_M | dd of=$d bs=1 seek=65600 status=none".into(), "more than one signature"),
        (format!("{}; mkfs.ext4 -q ${{d}}p1", table("label: gpt\\n,50M\\n,\\n")), "2 data partitions"),
        (table("label: dos\\n"), "a dos partition table with no data partition"),
        (format!("{}; {wipe}", table("label: gpt\\n")), "GPT header"),
    ] {
        a.holds(&script)?;
        assert_refused(&a.config(", new: true"), &[a], &["[unknown-content]", &a.volume.id, found])?;
        assert_refused(&array(0, [b, a]), &[a, b], &["[unknown-content]", &a.volume.id, found])?;
    }
    a.holds("mkfs.btrfs -q $d")?;
    assert_refused(&array(1, [a, b]), &[a, b], &["holds btrfs"])
}

fn make_array(a: &Disk, b: &Disk, options: &str) -> Result<()> {
    b.holds("true")?;
    let create = format!("mdadm -q --create /dev/md9 --run --homehost=dead --raid-devices=2 {options} $d {}", b.device);
    a.holds(&format!("{create}; d=/dev/md9; mkfs.ext4 -q $d; {WITH_FILE}"))?;
    release(a.node)
}

fn arrays(a: &Disk, b: &Disk) -> Result<()> {
    let node = a.node;
    for (level, version) in [(1, "0.90"), (1, "1.0"), (0, "1.2")] {
        make_array(
            a,
            b,
            &format!("--level={level} --metadata={version}{}", if level == 1 { " --assume-clean" } else { "" }),
        )?;
        // With its superblock at the end, a mirror's member looks like a plain filesystem.
        assert_refused(&a.config(""), &[a], &["[unknown-content]", "a member of the 2-disk"])?;
        assert_adopted(node, &array(level, [b, a]), &["adopt the array"])?;
        b.holds("true")?;
        assert_refused(&array(level, [a, b]), &[a, b], &["[array-mismatch]", "neither one array nor all blank"])?;
    }
    b.holds("mdadm -q --create /dev/md9 --run --level=1 --raid-devices=2 --metadata=1.2 $d missing")?;
    release(node)?;
    assert_refused(&array(0, [a, b]), &[a, b], &["[array-mismatch]"])?;

    make_array(a, b, "--level=1 --metadata=1.2 --assume-clean")?;
    node.sh(&format!(
        "mdadm -q --assemble --run /dev/md9 {}; mount /dev/md9 /mnt; touch /mnt/newer; umount /mnt",
        a.device
    ))?;
    release(node)?;
    let stale = b.checksum()?;
    assert_adopted(node, &array(1, [b, a]), &["degraded, without", &b.volume.id])?;
    assert_eq!(b.checksum()?, stale);
    assert_adopted(node, &storage(&[raid_entry("/data", 1, &[&a.volume], PRIVATE)]), &["degraded"])
}

fn filesystems(a: &Disk, b: &Disk) -> Result<()> {
    a.holds(&format!("mkfs.btrfs -q $d; {WITH_FILE}"))?;
    assert_adopted(a.node, &a.config(""), &["the existing btrfs"])?;

    a.holds(&format!("mkfs.xfs -q $d; {WITH_FILE}"))?;
    std::fs::copy(&a.volume.file, &b.volume.file)?;
    let config = a.config("") + &volume_entry("/copy", &b.volume, PRIVATE);
    a.node.sh(&format!("blockdev --flushbufs {}", b.device))?;
    a.node.pcboot("step mount", &config)?.succeeds();
    let sources = a.node.sh("findmnt -no SOURCE /data; findmnt -no SOURCE /copy; cat /data/file /copy/file")?;
    assert_eq!(sources, format!("{}\n{}\nkept\nkept", a.device, b.device));
    release(a.node)?;

    a.node.sh(&format!("mount {} /mnt; mkdir /mnt/inner; echo kept >/mnt/inner/file; umount /mnt", a.device))?;
    b.holds("true")?;
    a.node.pcboot("step mount", &(a.config("") + &volume_entry("/data/inner", &b.volume, PRIVATE)))?.succeeds();
    assert_eq!(a.node.sh("cat /data/inner/file; umount /data/inner")?, "kept");
    release(a.node)
}

fn half_made(a: &Disk, b: &Disk) -> Result<()> {
    let node = a.node;
    // The real program runs, `undo` takes back its last write, and pcboot is killed before it hears.
    let interrupt = |config: &str, program: &str, undo: &str| -> Result<()> {
        let script = format!(
            "#!/bin/bash\n/usr/sbin/{program} \"$@\"\n[[ $1 == --examine ]] && exit\nd=${{!#}}; {undo}; kill -9 $PPID\n"
        );
        a.holds("rm -rf /tmp/bin /var/lib/pcboot/instances")?;
        node.write(&format!("/tmp/bin/{program}"), script)?;
        node.write("/etc/pcboot/config.yaml", config)?;
        assert_eq!(node.run("chmod +x /tmp/bin/*; PATH=/tmp/bin:$PATH pcboot step mount; exit $?")?.code, 137);
        Ok(())
    };
    let no_primary = "dd if=/dev/zero of=$d bs=4k count=1 conv=fsync";
    let in_progress = r"printf '\1' | dd of=$d bs=1 seek=126 conv=fsync";
    b.holds("true")?;
    for (config, program, undo) in [
        (a.config(""), "mkfs.ext4", no_primary),
        (a.config(", filesystem: xfs"), "mkfs.xfs", in_progress),
        (
            array(0, [a, b]),
            "mdadm",
            "udevadm settle; /usr/sbin/mdadm --stop --scan; /usr/sbin/mdadm --zero-superblock $d",
        ),
    ] {
        interrupt(&config, program, undo)?;
        node.run("pcboot step mount")?.succeeds();
        assert_eq!(node.sh("stat -c '%m %a' /data; ls /var/lib/pcboot/instances/*")?, "/data 1777");
        release(node)?;
    }

    let config = a.config("");
    interrupt(&config, "mkfs.ext4", WITH_FILE)?;
    assert_adopted(node, &config, &[])?;
    interrupt(&config, "mkfs.ext4", &format!("mkfs.xfs -qf $d; {WITH_FILE}"))?;
    assert_adopted(node, &config, &["the existing xfs"])?;
    for used in [format!("{WITH_FILE}; {no_primary}"), format!("{no_primary}; echo results | dd of=$d conv=fsync")] {
        interrupt(&config, "mkfs.ext4", &used)?;
        assert_refused(&config, &[a], &["[unknown-content]"])?;
    }
    Ok(())
}

fn noise(a: &Disk, b: &Disk) -> Result<()> {
    let node = a.node;
    let old = Disk::new(
        node,
        "/dev/sdh",
        VolumeSpec { key: Some(node.cloud.add_key("alias/old")), snapshot: true, ..Default::default() },
    )?;
    [a, &old].iter().try_for_each(|disk| disk.fill_with_noise())?;
    assert_refused(&old.config(""), &[&old], &["pseudorandom", "made from a snapshot", "new: true"])?;
    assert_refused(&array(0, [a, &old]), &[a, &old], &["pseudorandom"])?;
    b.holds("true")?;
    assert_refused(&array(0, [a, b]), &[a, b], &["[array-mismatch]", "and some do not"])?;
    b.fill_with_noise()?;
    assert_refused(&a.config(", attach: false"), &[a], &["pseudorandom", "EC2 was not asked"])?;

    // What blkid takes for an Atari table: a disk size, one partition that fits, and no bad sector list.
    let sectors = (BYTES / 512) as u32;
    let entry = [&sectors.to_be_bytes()[..], b"\x01GEM", &2_u32.to_be_bytes(), &1000_u32.to_be_bytes()].concat();
    old.file.write_all_at(&entry, 0x1c2).and_then(|()| old.file.write_all_at(&[0, 0, 0, 1, 0, 0, 0, 1], 0x1f6))?;
    assert_has(&node.sh(&format!("blockdev --flushbufs {0}; blkid -p {0}", old.device))?, &["atari"]);
    for config in [old.config(", new: true"), array(0, [a, b])] {
        node.pcboot("step mount", &config)?.fails(0, &["new ext4"]);
        node.sh("touch /data/file")?;
        release(node)?;
    }
    Ok(())
}

fn out_of_reach(a: &Disk) -> Result<()> {
    let node = a.node;
    let broken = Disk::new(node, "/dev/sdi", VolumeSpec { read_errors: true, ..Default::default() })?;
    assert_refused(&broken.config(""), &[&broken], &["[unknown-content]", "cannot be read"])?;

    a.holds("dmsetup create theirs --table \"0 2048 linear $d 0\"")?;
    assert_refused(&a.config(""), &[a], &["[disk-busy]", "held by theirs"])?;

    let shared = Disk::new(node, "/dev/sdj", VolumeSpec { multi_attach: true, ..Default::default() })?;
    assert_refused(&shared.config(""), &[&shared], &["[volume-in-use]", "Multi-Attach"])?;
    let other = node.cloud.add_instance(InstanceSpec::default())?;
    node.cloud.attach(&shared.volume, &other, "/dev/sdf")?;
    shared.holds("mkfs.ext4 -q $d")?;
    assert_refused(&shared.config(""), &[&shared], &["[volume-in-use]", &other.id])?;
    assert_eq!(node.cloud.count("DetachVolume"), 0);
    Ok(())
}

//! The attachment name that EBS puts in an NVMe controller's Identify data.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

const IDENTIFY_BYTES: usize = 4096;
const AMAZON: [u8; 2] = 0x1d0f_u16.to_le_bytes();

/// `struct nvme_passthru_cmd` of linux/nvme_ioctl.h.
#[repr(C)]
#[derive(Default)]
struct AdminCommand {
    opcode: u8,
    flags: u8,
    reserved: u16,
    namespace: u32,
    words_2_to_3: [u32; 2],
    metadata: u64,
    address: u64,
    metadata_length: u32,
    data_length: u32,
    words_10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

nix::ioctl_readwrite!(admin_command, b'N', 0x41, AdminCommand);

/// The name as the volume reports it. `None` is harmless: EC2's own mapping covers the same ground.
pub fn attachment_name(device: &Path) -> Option<String> {
    let file = File::open(device).ok()?;
    let mut data = [0; IDENTIFY_BYTES];
    let mut identify_controller = AdminCommand {
        opcode: 6,
        address: data.as_mut_ptr() as u64,
        data_length: IDENTIFY_BYTES as u32,
        words_10_to_15: [1, 0, 0, 0, 0, 0],
        timeout_ms: 5000,
        ..AdminCommand::default()
    };
    // SAFETY: the struct has the kernel's layout, and its address and length describe `data`, which outlives the
    // call. Identify reads nothing from the disk and writes only into that buffer.
    let status = unsafe { admin_command(file.as_raw_fd(), &raw mut identify_controller) };
    if status == Ok(0) { parse(&data) } else { None }
}

pub fn parse(data: &[u8; IDENTIFY_BYTES]) -> Option<String> {
    let name = std::str::from_utf8(&data[3072..3104]).ok()?.trim_end_matches([' ', '\0']);
    (data[..2] == AMAZON && !name.is_empty()).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify(vendor: [u8; 2], name: &str) -> [u8; IDENTIFY_BYTES] {
        let mut data = [0; IDENTIFY_BYTES];
        data[..2].copy_from_slice(&vendor);
        data[3072..3104].copy_from_slice(format!("{name:32}").as_bytes());
        data
    }

    #[test]
    fn the_name_comes_only_from_amazon_controllers() {
        assert_eq!(parse(&identify([0x0f, 0x1d], "sda1")).as_deref(), Some("sda1"));
        assert_eq!(parse(&identify([0x0f, 0x1d], "/dev/sdb")).as_deref(), Some("/dev/sdb"));
        assert_eq!(parse(&identify([0x0f, 0x1d], "")), None);
        assert_eq!(parse(&identify([0x36, 0x1b], "sdf")), None);
    }

    #[test]
    fn the_request_is_the_kernels_admin_command() {
        assert_eq!(nix::request_code_readwrite!(b'N', 0x41, size_of::<AdminCommand>()), 0xC048_4E41);
    }
}

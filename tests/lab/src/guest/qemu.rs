//! An instance's virtual hardware, and starting QEMU on it.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::ami;
use super::console::Console;
use super::image::{self, Image};
use super::ssh::Ssh;
use crate::api::Endpoint;
use crate::cloud::attachments::Status;
use crate::cloud::instance::{Instance, InstanceRecord};
use crate::hotplug::{Disk, Monitor};
use crate::process::Process;
use crate::wait::{PATIENCE, poll};

/// What outlasts a QEMU process.
pub(super) struct Hardware {
    pub instance: Instance,
    pub console: Console,
    image: Image,
    directory: PathBuf,
    /// With their sizes in GiB.
    instance_store: Vec<(Disk, u64)>,
}

impl Hardware {
    pub fn create(instance: &Instance, binary: &Path) -> Result<Self> {
        let image = Image::obtain()?;
        let directory = instance.cloud.scratch().join(&instance.id);
        fs::create_dir(&directory).context("an instance can have only one guest")?;
        instance.cloud.take_turn()?;
        let ami = ami::obtain(&image, binary).with_context(|| format!("installing {}", binary.display()))?;
        image::create_overlay(&ami, &instance.cloud.state().volume(&instance.root_volume)?.disk.file)?;
        let sizes = instance.with_record(|record| record.spec.instance_store.clone());
        let instance_store = sizes
            .into_iter()
            .map(|gib| {
                let serial = format!("AWS1A2B3C4D5E6F7{:04X}", instance.cloud.state().number());
                (Disk { file: directory.join(&serial), serial, ..Disk::default() }, gib)
            })
            .collect();
        let console = Console(directory.join("console"));
        let hardware = Self { instance: instance.clone(), console, image, directory, instance_store };
        hardware.wipe_instance_store()?;
        Ok(hardware)
    }

    pub fn wipe_instance_store(&self) -> Result<()> {
        self.instance_store.iter().try_for_each(|(disk, gib)| Ok(File::create(&disk.file)?.set_len(gib << 30)?))
    }

    /// Starts QEMU paused, plugs in the disks in the order that numbers them, and lets the guest run.
    pub fn power_on(&self, reverse_disks: bool) -> Result<(Process, Ssh)> {
        let cloud = &self.instance.cloud;
        let (command, slot) = self.instance.with_record(|record| (self.command(record), record.monitor.clone()));
        // Held throughout, so that an attach lands either in the list below or in the running guest.
        let mut slot = slot.lock().unwrap();
        let qemu = Process::spawn(command, b"")?;
        let mut monitor = Monitor::new(poll("QEMU's monitor", PATIENCE, || {
            check_running(&qemu)?;
            Ok(UnixStream::connect(self.directory.join("qmp")).ok())
        })?)
        .with_context(|| format!("starting QEMU: {}", qemu.stderr()))?;

        let mut disks: Vec<Disk> = (cloud.state().attachments(&self.instance.id, false).iter())
            .filter(|(attachment, _)| attachment.status == Status::Attached)
            .map(|(_, volume)| volume.disk.clone())
            .chain(self.instance_store.iter().map(|(disk, _)| disk.clone()))
            .collect();
        if reverse_disks {
            disks.reverse();
        }
        disks.iter().try_for_each(|disk| monitor.plug(disk))?;
        // The reset makes the disks part of the machine, where they would otherwise be pending hot-plug events.
        monitor.execute("system_reset", json!({}))?;
        monitor.execute("cont", json!({}))?;
        let control = self.directory.join("ssh");
        let ssh = Ssh::new(monitor.forwarded_port()?, self.image.ssh_key(), control, self.console.clone());
        *slot = Some(monitor);
        Ok((qemu, ssh))
    }

    fn command(&self, record: &InstanceRecord) -> Command {
        // cloud-init recognises EC2, and so uses IMDSv2, by a UUID that begins with ec2 and equals the serial number.
        let uuid = format!("ec200000-0000-4000-8000-{}", &record.id[7..]);
        // With restrict=on, these rules are all that the guest can reach. Unlike tcp:, cmd: takes many connections.
        let forward = |to: &str, port: u16| format!("guestfwd=tcp:{to}:80-cmd:socat - TCP:127.0.0.1:{port},,nodelay");
        let lab_network = format!(
            "user,id=lab,restrict=on,ipv6=off,net=169.254.169.0/24,host=169.254.169.2,\
             hostfwd=tcp:127.0.0.1:0-169.254.169.15:22,{},{}",
            forward("169.254.169.254", record.server(Endpoint::Imds).port),
            forward("169.254.169.100", record.server(Endpoint::Aws).port),
        );
        let vpc_network = format!(
            "dgram,id=vpc,local.type=inet,local.host=127.0.0.1,local.port=0,\
             remote.type=inet,remote.host=127.0.0.1,remote.port={}",
            self.instance.cloud.switch().address.port()
        );

        let mut command = self.image.qemu(&self.kernel_options(record));
        command
            .current_dir(&self.directory)
            .arg("-S")
            .args(["-smp", &record.spec.cpus.to_string(), "-m", &record.spec.memory_mib.to_string()])
            .args(["-uuid", &uuid, "-smbios", &format!("type=1,manufacturer=Amazon EC2,serial={uuid}")])
            .args(["-netdev", &lab_network, "-device", "virtio-net-pci,netdev=lab,romfile="])
            .args([
                "-netdev",
                &vpc_network,
                "-device",
                &format!("virtio-net-pci,netdev=vpc,romfile=,mac={}", record.mac),
            ])
            .args(["-device", "virtio-rng-pci"])
            .args(["-chardev", "file,id=console,path=console,append=on", "-serial", "chardev:console"])
            .args(["-qmp", "unix:qmp,server=on,wait=off"]);
        command
    }

    /// `image/init` reads the `lab_` words.
    fn kernel_options(&self, record: &InstanceRecord) -> String {
        let serials: Vec<_> = self.instance_store.iter().map(|(disk, _)| disk.serial.as_str()).collect();
        format!(
            "init=/usr/local/sbin/lab-init nvme_core.multipath={} {} lab_ip={} lab_hostname={} lab_port={} \
             lab_instance_store={}",
            u8::from(record.spec.nvme_multipath),
            if record.spec.cloud_init {
                "cloud-init=enabled"
            } else {
                "cloud-init=disabled systemd.mask=pcboot.service"
            },
            record.ip,
            record.hostname,
            record.server(Endpoint::Aws).port,
            serials.join(","),
        )
    }
}

pub(super) fn check_running(qemu: &Process) -> Result<()> {
    ensure!(qemu.status()?.is_none(), "QEMU has exited. {}", qemu.stderr());
    Ok(())
}

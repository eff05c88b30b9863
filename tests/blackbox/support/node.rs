//! pcboot in a guest.

use std::ops::{Deref, DerefMut};

use pcboot_lab::{Cloud, Guest, Instance, InstanceSpec, Output, Volume, VolumeSpec};

use super::{BINARY, Result};

pub struct Node {
    guest: Guest,
    pub cloud: Cloud,
    pub instance: Instance,
}

impl Deref for Node {
    type Target = Guest;
    fn deref(&self) -> &Guest {
        &self.guest
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Guest {
        &mut self.guest
    }
}

impl Node {
    /// A guest in a cloud of its own.
    pub fn boot(spec: InstanceSpec) -> Result<Self> {
        Self::boot_alone(&Cloud::start()?, spec)
    }

    /// It has two CPUs, since no other guest needs one.
    pub fn boot_alone(cloud: &Cloud, spec: InstanceSpec) -> Result<Self> {
        let mut node = Self::start(cloud, cloud.add_instance(InstanceSpec { cpus: 2, ..spec })?)?;
        node.wait_ready()?;
        Ok(node)
    }

    pub fn start(cloud: &Cloud, instance: Instance) -> Result<Self> {
        Ok(Self { guest: Guest::start(&instance, BINARY)?, cloud: cloud.clone(), instance })
    }

    /// Blank volumes that are not attached.
    pub fn volumes<const N: usize>(&self) -> [Volume; N] {
        std::array::from_fn(|_| self.cloud.add_volume(VolumeSpec::default()).unwrap())
    }

    /// Attaches a volume as the console would, and returns its device.
    pub fn attach(&self, volume: &Volume, name: &str) -> Result<String> {
        self.cloud.attach(volume, &self.instance, name)?;
        self.device(volume)
    }

    pub fn device(&self, volume: &Volume) -> Result<String> {
        let find = format!("grep -l {} /sys/block/nvme*/device/serial | grep -v 'nvme[0-9]*c'", volume.serial());
        self.wait_until(&find)?;
        Ok(format!("/dev/{}", self.sh(&find)?.split('/').nth(3).unwrap()))
    }

    /// Runs with this text as /etc/pcboot/config.yaml.
    pub fn pcboot(&self, arguments: &str, config: &str) -> Result<Output> {
        self.write("/etc/pcboot/config.yaml", config)?;
        self.run(&format!("pcboot {arguments}"))
    }

    /// Leaves the role only the policy that `pcboot iam-policy` gives for this config.
    pub fn restrict_to(&self, arguments: &str, config: &str) -> Result<()> {
        self.write("/tmp/policy.yaml", config)?;
        self.instance
            .set_policy(serde_json::from_str(&self.sh(&format!("pcboot iam-policy {arguments} /tmp/policy.yaml"))?)?);
        Ok(())
    }

    /// Everything that a step could change, times of writing included.
    pub fn fingerprint(&self) -> Result<String> {
        self.sh("find /etc /var/lib/nfs/etab -path /etc/pcboot -prune -o -type f,l -printf '%p %T@\\n' | sort | md5sum
                 ls /; grep ' /dev/' /proc/self/mountinfo; ls /sys/block
                 systemctl show -p InvocationID nfs-server slurmctld munge")
    }
}

//! What DescribeInstanceTypes knows.

use super::Cloud;

#[derive(Clone, Copy, Debug)]
pub struct InstanceType {
    pub name: &'static str,
    pub memory_mib: u64,
    pub cores: u32,
    pub threads_per_core: u32,
    pub gpus: u32,
}

impl InstanceType {
    /// A made-up type with a default guest's real size, so that what a guest measures fits what EC2 advertises.
    pub const GUEST: Self = Self { name: "lab.small", memory_mib: 1024, cores: 1, threads_per_core: 1, gpus: 0 };
}

pub(super) fn well_known() -> Vec<InstanceType> {
    [
        ("t3.micro", 1, 1, 2, 0),
        ("t3.small", 2, 1, 2, 0),
        ("t3.medium", 4, 1, 2, 0),
        ("c5.large", 4, 1, 2, 0),
        ("c5.xlarge", 8, 2, 2, 0),
        ("m5.large", 8, 1, 2, 0),
        ("m5d.large", 8, 1, 2, 0),
        ("m5.xlarge", 16, 2, 2, 0),
        ("m5.2xlarge", 32, 4, 2, 0),
        ("m5.4xlarge", 64, 8, 2, 0),
        ("r5.2xlarge", 64, 4, 2, 0),
        ("hpc6a.48xlarge", 384, 96, 1, 0),
        ("g4dn.xlarge", 16, 2, 2, 1),
        ("p4d.24xlarge", 1152, 48, 2, 8),
    ]
    .map(|(name, gib, cores, threads_per_core, gpus)| InstanceType {
        name,
        memory_mib: gib * 1024,
        cores,
        threads_per_core,
        gpus,
    })
    .into()
}

impl Cloud {
    /// Adds a type, or replaces the one of that name.
    pub fn add_instance_type(&self, instance_type: InstanceType) {
        let types = &mut self.state().instance_types;
        types.retain(|known| known.name != instance_type.name);
        types.push(instance_type);
    }
}

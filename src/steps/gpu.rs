//! `gpu`: NVIDIA's driver is loaded and stays so, and on NVSwitch machines its fabric manager is running.

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::change::{Change, Managed, wraps_change};
use super::{Action, Description, Plan, Step};
use crate::failure::{Cause, Failure, Result};
use crate::host::command::{Command, tail};
use crate::host::files::{self, attribute};
use crate::host::programs::{DMESG, FABRIC_MANAGER, MODINFO, MODPROBE, NVIDIA_SMI, Program};
use crate::host::systemd::{self, Unit};
use crate::host::{activity, blocking};

const FABRIC_UNIT: &str = "nvidia-fabricmanager.service";
const UNIT: &str = "pcboot-gpu.service";

pub struct Gpu {
    /// When to stop waiting, so that there is time left to find out why.
    give_up: std::cell::OnceCell<Instant>,
    deadline: Duration,
    /// Not where something else runs the cluster.
    is_ours: bool,
}

pub struct Facts {
    driver: String,
    is_loaded: bool,
    is_persistent: bool,
    /// Its version and its unit, on a machine that has NVSwitches.
    fabric_manager: Option<(String, Unit)>,
    service: Managed,
    nvidia_smi: String,
}

pub enum GpuAction {
    Change(Change),
    /// A change that is known to hang. The text gives the versions.
    Watched {
        change: Change,
        cause: Cause,
        versions: String,
    },
}
wraps_change!(GpuAction);

/// How many GPUs and NVSwitches are on the PCI bus.
fn devices() -> Result<(usize, usize)> {
    let bus = Path::new("/sys/bus/pci/devices");
    let nvidia = |name: &String| attribute(bus.join(name).join("vendor")).as_deref() == Some("0x10de");
    let classes: Vec<_> = files::names_in(bus)?
        .into_iter()
        .filter(nvidia)
        .filter_map(|name| attribute(bus.join(name).join("class")))
        .collect();
    let count = |prefix: &str| classes.iter().filter(|class| class.starts_with(prefix)).count();
    Ok((count("0x03"), count("0x0680")))
}

impl Gpu {
    pub fn new(deadline: Duration, is_ours: bool) -> Self {
        Self { give_up: std::cell::OnceCell::new(), deadline, is_ours }
    }
}

impl Step for Gpu {
    type Facts = Option<Facts>;
    type Action = GpuAction;

    fn programs(&self) -> Vec<Program> {
        Vec::new()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        self.give_up.get_or_init(|| Instant::now() + self.deadline - (self.deadline / 3).min(Duration::from_secs(10)));
        let (gpus, switches) = blocking(devices).await?;
        if gpus == 0 || !self.is_ours {
            return Ok(None);
        }
        let loaded = attribute("/sys/module/nvidia/version");
        let driver = match &loaded {
            Some(version) => version.clone(),
            None => Command::new(MODINFO).args(["-F", "version", "nvidia"]).run().await.map_err(|inner| {
                Failure::new(Cause::GpuDriver, "this instance has NVIDIA GPUs, and this kernel has no driver for them.")
                    .because(&inner)
                    .fix("install NVIDIA's driver in the AMI, built for the kernel that it boots.")
            })?,
        };
        let query = Command::new(NVIDIA_SMI).args(["--query-gpu=persistence_mode", "--format=csv,noheader"]);
        let is_persistent = loaded.is_some() && query.run().await.is_ok_and(|modes| !modes.contains("Disabled"));
        let mut fabric_manager = None;
        if switches > 0 {
            let said = Command::new(FABRIC_MANAGER).arg("--version").run().await?;
            fabric_manager = Some((
                said.split_whitespace().last().unwrap_or_default().to_owned(),
                Unit::observe(FABRIC_UNIT).await?,
            ));
        }
        Ok(Some(Facts {
            driver: driver.trim().into(),
            is_loaded: loaded.is_some() && Path::new("/sys/module/nvidia_uvm").exists(),
            is_persistent,
            fabric_manager,
            service: Managed::own(UNIT).await?,
            nvidia_smi: NVIDIA_SMI.find_for_unit()?,
        }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<GpuAction>> {
        let mut plan = Plan::default();
        let Some(Facts { driver, is_loaded, is_persistent, fabric_manager, service, nvidia_smi }) = facts else {
            return Ok(plan);
        };
        let versions = match &fabric_manager {
            Some((version, _)) => format!("driver {driver}, fabric manager {version}"),
            None => format!("driver {driver}"),
        };
        if fabric_manager.as_ref().is_some_and(|(version, _)| *version != driver) {
            return Err(Failure::new(Cause::FabricManager, format!("the versions differ: {versions}."))
                .fix("install the same version of both in the AMI, and hold them against upgrades."));
        }
        let watched = |cause, change| GpuAction::Watched { change, cause, versions: versions.clone() };
        let load = Command::new(MODPROBE).args(["--all", "nvidia", "nvidia-uvm"]);
        plan.then((!is_loaded).then(|| watched(Cause::GpuDriver, Change::Run(load))));
        plan.then(
            (!is_persistent)
                .then(|| watched(Cause::GpuDriver, Change::Run(Command::new(NVIDIA_SMI).args(["-pm", "1"])))),
        );
        plan.then(service.install_for_next_boot(format!(
            "[Unit]\nDescription=Load NVIDIA's driver and keep it loaded\nBefore=slurmd.service {FABRIC_UNIT}\n\
             [Service]\nType=oneshot\nTimeoutStartSec=2min\nExecStart=/sbin/modprobe --all nvidia nvidia-uvm\nExecStart={nvidia_smi} -pm 1\n\
             [Install]\nWantedBy=multi-user.target\n"
        )));
        if let Some((_, unit)) = &fabric_manager {
            plan.then(Change::start(unit).map(|start| watched(Cause::FabricManager, start)));
            plan.then(Change::enable(&[unit], false));
        }
        Ok(plan)
    }

    async fn apply(&self, action: &GpuAction) -> Result<()> {
        let (change, cause, versions) = match action {
            GpuAction::Change(change) => return change.apply().await,
            GpuAction::Watched { change, cause, versions } => (change, *cause, versions),
        };
        let failure = |how: &str| {
            Failure::new(cause, format!("`{}` {how} ({versions}).", change.describe().summary))
                .fix("try another driver version in the AMI. If one instance alone does this, replace it.")
        };
        let _wait = activity::wait_or(failure("did not finish"));
        let failure = match tokio::time::timeout_at(*self.give_up.get_or_init(Instant::now), change.apply()).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(inner)) => failure("failed").because(&inner),
            Err(_) if cause == Cause::FabricManager => {
                failure("did not finish").detail(systemd::journal(FABRIC_UNIT).await)
            }
            Err(_) => failure("did not finish"),
        };
        let kernel = Command::new(DMESG).run().await.unwrap_or_default();
        let nvidia: Vec<_> = kernel
            .lines()
            .filter(|line| ["nvrm", "nvidia", "nvswitch"].iter().any(|word| line.to_ascii_lowercase().contains(word)))
            .collect();
        Err(failure.detail(if nvidia.is_empty() { tail(&kernel) } else { tail(&nvidia.join("\n")) }))
    }
}

impl Action for GpuAction {
    fn describe(&self) -> Description {
        let (Self::Change(change) | Self::Watched { change, .. }) = self;
        change.describe()
    }
}

//! Building each step from just the config and the clients that it uses.

use std::path::PathBuf;
use std::rc::Rc;

use super::dispatch::Entry;
use super::task::AnyStep;
use crate::aws::Session;
use crate::aws::ec2::Ec2;
use crate::aws::imds::Imds;
use crate::aws::kms::Kms;
use crate::cluster;
use crate::config::{Config, Event, MungeKey, Slurm, Source, Storage};
use crate::ids::NodeType;
use crate::steps;
use crate::steps::mount::Role;

pub type Built = Rc<dyn AnyStep>;
pub type Build = fn(&Context, &Entry) -> Built;

pub struct Context<'a> {
    pub config: Config,
    /// The config's `slurm` where something else runs Slurm, which most steps must therefore not see.
    foreign_slurm: Option<Slurm>,
    /// The step that was asked for by name.
    pub only: Option<&'a str>,
    session: Session,
    ec2: Ec2,
}

impl<'a> Context<'a> {
    pub fn new(mut config: Config, only: Option<&'a str>, session: Session) -> Self {
        let foreign_slurm = config.slurm.take_if(|_| config.coexist);
        Self { config, foreign_slurm, only, ec2: Ec2::new(session.clone()), session }
    }

    pub(super) fn build(&self, entry: &Entry) -> Built {
        (entry.build)(self, entry)
    }

    pub(super) fn imds(&self) -> Imds {
        self.session.imds.clone()
    }

    /// Where the `mount` step must have mounted something on this node.
    fn mount_points(&self) -> Vec<PathBuf> {
        let is_head = self.config.node_type() == NodeType::Head;
        let is_mounted = |entry: &&Storage| match entry.source() {
            Source::Remote(_) => true,
            Source::Directory if is_head => false,
            _ => {
                if is_head {
                    entry.is_on_head()
                } else {
                    entry.export().is_some()
                }
            }
        };
        let entries = self.config.storage().iter().filter(is_mounted).filter(|entry| !entry.optional);
        let cluster =
            (!is_head && !self.config.coexist || self.state_dir().is_some()).then(|| cluster::DIRECTORY.into());
        entries.map(|entry| entry.path.as_path().into()).chain(cluster).collect()
    }

    fn slurm_for_memory(&self) -> Option<Slurm> {
        self.config.slurm.clone().or(self.foreign_slurm.clone().filter(|_| self.only == Some("realmemory")))
    }

    fn nfs(&self) -> steps::nfs::Nfs {
        steps::nfs::Nfs { published: self.config.published(), imds: self.imds() }
    }

    /// The `nfs` step, if this run has it and earlier steps can do some of its work.
    fn early_nfs(&self) -> Option<steps::nfs::Nfs> {
        let is_head_boot = self.only.is_none() && self.config.node_type() == NodeType::Head;
        Some(self.nfs()).filter(|nfs| is_head_boot && nfs.can_prepare_early())
    }

    fn state_dir(&self) -> Option<PathBuf> {
        self.config.state_dir.as_ref().map(|directory| directory.as_path().into())
    }
}

/// Whether slurm.conf, the reports or the munge key could be on shared storage. pcboot's own never are.
pub fn slurm_files_may_be_mounted(config: &Config) -> bool {
    config.slurm.as_ref().filter(|_| !config.coexist).is_some_and(|slurm| {
        let own_key = !matches!(slurm.munge_key.as_deref(), Some(MungeKey::File(_)));
        !(own_key && slurm.conf.is_none() && slurm.reports.is_none() && !slurm.queues().is_empty())
    })
}

pub fn discover(c: &Context, _: &Entry) -> Built {
    let precedes_attach = c.config.node_type() == NodeType::Head && c.config.hooks(Event::Start).is_empty();
    Rc::new(steps::discover::Discover { storage: c.config.storage().into(), ec2: c.ec2.clone(), precedes_attach })
}

pub fn join(c: &Context, entry: &Entry) -> Built {
    if c.config.coexist {
        return discover(c, entry);
    }
    let head = c.config.head.clone().expect("a checked config names the head of any other node").value;
    Rc::new(steps::join::Join { head, imds: c.imds() })
}

pub fn imds(c: &Context, _: &Entry) -> Built {
    Rc::new(steps::imds::ImdsGuard {
        access: c.config.imds(),
        slurm_user: c.config.slurm.clone().unwrap_or_default().user().into(),
    })
}

pub fn identity(c: &Context, _: &Entry) -> Built {
    Rc::new(steps::identity::Identity {
        slurm: c.config.slurm.clone(),
        imds: c.imds(),
        boot_time: c.config.run_timeout().0,
    })
}

pub fn on_start(c: &Context, _: &Entry) -> Built {
    hooks(c, Event::Start)
}

pub fn on_configured(c: &Context, _: &Entry) -> Built {
    hooks(c, Event::Configured)
}

fn hooks(c: &Context, event: Event) -> Built {
    let Config { cluster, head, slurm, .. } = &c.config;
    let slurm = slurm.as_ref().or(c.foreign_slurm.as_ref()).filter(|_| c.config.node_type() == NodeType::Compute);
    let name = slurm.and_then(|slurm| cluster::node_name(slurm).ok());
    let queue = slurm.zip(name.as_ref()).and_then(|(slurm, name)| slurm.queue_of(name)).map(|queue| &*queue.name);
    let env = [
        ("PCBOOT_NODE_TYPE", Some(c.config.node_type().to_string())),
        ("PCBOOT_CLUSTER", cluster.as_ref().map(ToString::to_string)),
        ("PCBOOT_HEAD", head.as_ref().map(ToString::to_string)),
        ("PCBOOT_NODE_NAME", name.as_ref().map(ToString::to_string)),
        ("PCBOOT_QUEUE", queue.map(str::to_owned)),
    ];
    let env = env.map(|(name, value)| (name.to_owned(), value.unwrap_or_default())).into();
    let hooks = c.config.hooks(event).into_iter().filter(|hook| hook.is_for_queue(queue)).collect();
    let (repeat, cfnconfig) = (c.only == Some(event.step()), steps::cfnconfig::variables(&c.config, slurm, queue));
    let shares_home = c.config.storage().iter().any(|entry| **entry.path == *"/home" && entry.export().is_some());
    let needs_home = shares_home && cfnconfig.is_some() && event == Event::Start;
    Rc::new(steps::hooks::Hooks { event, hooks, repeat, env, cfnconfig, needs_home, session: c.session.clone() })
}

pub fn attach(c: &Context, entry: &Entry) -> Built {
    let (storage, kms) = (c.config.storage().into(), Kms(c.session.clone()));
    let nfs = c.early_nfs();
    let arrivals = steps::attach::Arrivals::new(c.ec2.clone());
    Rc::new(steps::attach::Attach { storage, ec2: c.ec2.clone(), kms, arrivals, deadline: entry.timeout.0, nfs })
}

pub fn raid(c: &Context, _: &Entry) -> Built {
    Rc::new(steps::raid::Raid { storage: c.config.storage.clone(), ec2: c.ec2.clone() })
}

pub fn mount(c: &Context, _: &Entry) -> Built {
    let role = match c.config.node_type() {
        NodeType::Head => {
            Role::Head { shares_cluster_directory: c.config.shares_cluster_directory(), state_dir: c.state_dir() }
        }
        NodeType::Compute | NodeType::Login => Role::Client,
    };
    Rc::new(steps::mount::Mount {
        storage: c.config.storage.clone(),
        role,
        precedes_nfs: c.early_nfs().is_some(),
        ec2: c.ec2.clone(),
    })
}

pub fn scratch(c: &Context, _: &Entry) -> Built {
    Rc::new(steps::scratch::Scratch { storage: c.config.storage.clone(), imds: c.imds() })
}

pub fn nfs(c: &Context, _: &Entry) -> Built {
    Rc::new(c.nfs())
}

pub fn munge(c: &Context, _: &Entry) -> Built {
    let Config { slurm, cluster, .. } = c.config.clone();
    Rc::new(steps::munge::Munge { slurm, cluster, node_type: c.config.node_type(), kms: Kms(c.session.clone()) })
}

pub fn gpu(c: &Context, entry: &Entry) -> Built {
    Rc::new(steps::gpu::Gpu::new(entry.timeout.0, !c.config.coexist))
}

pub fn realmemory(c: &Context, _: &Entry) -> Built {
    Rc::new(steps::realmemory::RealMemory {
        config: Config { slurm: c.slurm_for_memory(), ..c.config.for_controller() },
        mount_points: c.mount_points(),
        ec2: c.ec2.clone(),
    })
}

pub fn report(c: &Context, _: &Entry) -> Built {
    if c.config.coexist {
        return Rc::new(steps::post_report::PostReport { slurm: c.slurm_for_memory(), imds: c.imds() });
    }
    Rc::new(steps::report::ReportMemory { slurm: c.config.slurm.clone(), imds: c.imds() })
}

pub fn slurmctld(c: &Context, _: &Entry) -> Built {
    let (address, state_dir) = (c.config.head.as_ref().and_then(|head| head.parse().ok()), c.state_dir());
    Rc::new(steps::slurmctld::Slurmctld {
        config: c.config.for_controller(),
        address,
        state_dir,
        mount_points: c.mount_points(),
        imds: c.imds(),
    })
}

pub fn slurmd(c: &Context, _: &Entry) -> Built {
    Rc::new(steps::slurmd::Slurmd { slurm: c.config.slurm.clone(), required_mounts: c.mount_points(), imds: c.imds() })
}

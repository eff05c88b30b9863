//! Filesystems on other machines, and telling apart the ways in which mounting one can fail.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::Instant;

use super::{filesystem, fstab};
use crate::config::Remote;
use crate::failure::{Cause, Failure, Result};
use crate::host::activity;
use crate::host::command::Command;
use crate::host::mounts::{Mount, Mounts};
use crate::host::programs::{MOUNT_EFS, MOUNT_LUSTRE, MOUNT_NFS, Program};
use crate::host::retry::{self, Pace};
use crate::ids::{address_in_name, domain};

const NFS_PORT: u16 = 2049;
const LUSTRE_PORT: u16 = 988;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a definite refusal is tried again, where it is not expected to pass.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkMount {
    pub path: String,
    source: String,
    kind: &'static str,
    options: String,
    /// Where to check that the server is reachable. efs-utils has its own ways to find one.
    server: Option<(String, u16)>,
    /// The server may be being created, so that any refusal can pass.
    patient: bool,
}

/// The mount helper that an entry needs.
pub fn helper(remote: Remote) -> Program {
    match remote {
        Remote::Efs(efs) if efs.uses_tls() => MOUNT_EFS,
        Remote::Nfs(_) | Remote::Efs(_) => MOUNT_NFS,
        Remote::Lustre(_) => MOUNT_LUSTRE,
    }
}

impl NetworkMount {
    /// One of the head's exports. Version 4 alone needs just one port.
    pub fn from_head(head: IpAddr, path: &str) -> Self {
        let source = if head.is_ipv6() { format!("[{head}]:{path}") } else { format!("{head}:{path}") };
        let (options, server) = ("vers=4.1,hard,noatime,_netdev".into(), Some((head.to_string(), NFS_PORT)));
        Self { path: path.into(), source, kind: "nfs", options, server, patient: false }
    }

    pub fn from_remote(remote: Remote, path: &str, region: &str) -> Self {
        let (source, kind, options, server) = match remote {
            Remote::Nfs(nfs) => {
                (nfs.clone().into(), "nfs", "hard,noatime,_netdev".into(), Some((nfs.host.to_string(), NFS_PORT)))
            }
            Remote::Efs(efs) if efs.uses_tls() => {
                let iam = if efs.iam { ",iam" } else { "" };
                let access_point = efs.access_point.as_ref().map(|id| format!(",accesspoint={id}")).unwrap_or_default();
                (format!("{}:/", efs.id), "efs", format!("_netdev,noresvport,tls{iam}{access_point}"), None)
            }
            Remote::Efs(efs) => {
                let host = format!("{}.efs.{region}.{}", efs.id, domain(region));
                let options = "nfsvers=4.1,rsize=1048576,wsize=1048576,hard,timeo=600,retrans=2,noresvport,_netdev";
                (format!("{host}:/"), "nfs4", options.into(), Some((host, NFS_PORT)))
            }
            Remote::Lustre(lustre) => {
                let options = "defaults,_netdev,flock,user_xattr,noatime,noauto,x-systemd.automount";
                let server = Some((lustre.dns_name.to_string(), LUSTRE_PORT));
                (format!("{}@tcp:/{}", lustre.dns_name, lustre.mount_name), "lustre", options.into(), server)
            }
        };
        // A new EFS takes minutes to get its name and to become mountable.
        Self { path: path.into(), source, kind, options, server, patient: matches!(remote, Remote::Efs(_)) }
    }

    pub fn with_options(mut self, options: Option<&str>) -> Self {
        self.options.extend(options.map(|options| format!(",{options}")));
        self
    }

    pub fn patient(self) -> Self {
        Self { patient: true, ..self }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn command(&self) -> Command {
        // pcboot does the retrying, so that it can say what it is waiting for.
        let once = if self.kind.starts_with("nfs") { ",retry=0" } else { "" };
        filesystem::mount_command(self.kind, &format!("{}{once}", self.options), &self.source, &self.path)
    }

    pub fn fstab_line(&self) -> fstab::Line {
        // A node may start long before its server. Nothing but slurmd waits for this.
        let retry = if self.kind.starts_with("nfs") { ",retry=720" } else { "" };
        fstab::Line::new(
            self.source.clone(),
            &self.path,
            self.kind,
            &format!("{}{retry},x-systemd.mount-timeout=12h", self.options),
        )
    }

    /// efs-utils shows its local proxy as the source, even without TLS, and Lustre an address in place of the name.
    pub fn is_behind(&self, mount: &Mount) -> bool {
        match self.kind {
            "efs" => mount.kind.starts_with("nfs"),
            "lustre" => mount.kind == "lustre" && mount.source.rsplit(':').next() == self.source.rsplit(':').next(),
            _ => self.is_from(&mount.source) || self.source.contains(".efs.") && mount.source == "127.0.0.1:/",
        }
    }

    /// Whether a source is this one, however someone else has spelled it.
    pub fn is_from(&self, source: &str) -> bool {
        let plain = |source: &str| {
            let (host, path) = source.split_once("]:").or(source.split_once(':')).unwrap_or((source, ""));
            // An EFS goes by its id alone, or by a name that starts with it.
            let host =
                address_in_name(host).map_or(host.split(".efs.").next().unwrap_or(host).into(), |ip| ip.to_string());
            (host, Path::new("/").join(path))
        };
        plain(source) == plain(&self.source)
    }

    /// Keeps trying while the server is out of reach, since it may be booting.
    pub async fn mount(&self) -> Result<()> {
        filesystem::make_mount_point(Path::new(&self.path)).await?;
        let (mut pace, mut refused_since) = (Pace::new(), None);
        let wait = activity::wait_for(format_args!("{} to be mounted", self.source));
        loop {
            let Err(failure) = self.attempt().await else { return Ok(()) };
            let is_refusal = failure.cause != Cause::ServerUnreachable && !self.patient;
            if is_refusal && refused_since.get_or_insert_with(Instant::now).elapsed() > REFUSAL_PATIENCE {
                return Err(failure);
            }
            wait.update(failure);
            pace.pause().await;
        }
    }

    async fn attempt(&self) -> Result<()> {
        let mut own_address = "this node".to_owned();
        if let Some((host, port)) = &self.server {
            own_address = reach(SocketAddr::new(resolve(host).await?, *port), &self.path).await?.to_string();
        }
        let result = self.command().run().await;
        // The kernel mounts an export that is inside another by itself, when it is first looked at.
        let Err(inner) = result else { return Ok(()) };
        if Mounts::read().await?.at(&self.path).is_some_and(|mount| self.is_behind(mount)) {
            return Ok(());
        }
        let says = |text: &str| inner.details.iter().any(|line| line.contains(text));
        Err(if says("access denied") || says("No such file or directory") || says("Operation not permitted") {
            Failure::new(Cause::NotExported, format!("{} is not exported to {own_address}.", self.source))
                .fix("see `exportfs` on the server, and that export's `clients`.")
        } else {
            Failure::new(Cause::MountFailed, format!("cannot mount {} at {}.", self.source, self.path))
                .fix("see `dmesg`, and check the entry's `options`.")
        }
        .because(&inner))
    }
}

async fn resolve(host: &str) -> Result<IpAddr> {
    let found = tokio::net::lookup_host((host, 0)).await.map(|all| all.map(|address| address.ip()).min());
    found.ok().flatten().ok_or_else(|| unresolved(host))
}

fn unresolved(host: &str) -> Failure {
    Failure::new(Cause::NameUnresolved, format!("the name {host} does not resolve."))
        .fix("check the name and the VPC's DNS settings, or give an IP address.")
}

/// Resolves a name whose record may be on its way.
pub async fn resolve_patiently(host: &str) -> Result<IpAddr> {
    let _wait = activity::wait_or(unresolved(host));
    retry::persist(REFUSAL_PATIENCE, || resolve(host), |_| true).await
}

/// Opens a TCP connection, giving up as a dropped packet would make it.
pub async fn connect(address: SocketAddr, patience: Duration) -> io::Result<TcpStream> {
    tokio::time::timeout(patience, TcpStream::connect(address)).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}

/// Returns the address that the server sees this node at.
async fn reach(server: SocketAddr, path: &str) -> Result<IpAddr> {
    let (address, port) = (server.ip(), server.port());
    connect(server, CONNECT_TIMEOUT).await.and_then(|stream| Ok(stream.local_addr()?.ip())).map_err(|error| {
        let failure = |why: String| Failure::new(Cause::ServerUnreachable, format!("cannot mount {path}: {why}."));
        if error.kind() == io::ErrorKind::ConnectionRefused {
            failure(format!("{address} is up, but nothing listens on port {port}"))
                .fix("check that its server has started. On a head, see `pcboot status`.")
        } else {
            failure(format!("there is no route to {address}, or port {port} is blocked ({error})"))
                .fix(format!("check the address, and allow TCP port {port} from this node in its security group."))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_efs_is_behind_the_local_proxy() {
        let proxy =
            Mount { path: "/efs".into(), device: "0:50".into(), kind: "nfs4".into(), source: "127.0.0.1:/".into() };
        let efs = serde_json::from_str(r#"{"id": "fs-0123abcd"}"#).unwrap();
        assert!(NetworkMount::from_remote(Remote::Efs(&efs), "/efs", "eu-west-1").is_behind(&proxy));
        assert!(!NetworkMount::from_head([10, 0, 0, 1].into(), "/efs").is_behind(&proxy));
    }
}

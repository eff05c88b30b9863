//! Plugs NVMe disks into a QEMU through its monitor (QMP).

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::wait::{PATIENCE, poll};

#[derive(Clone, Default)]
pub(crate) struct Disk {
    pub serial: String,
    pub file: PathBuf,
    pub qcow2: bool,
    pub throttle_mib_per_s: Option<u64>,
    pub read_errors: bool,
}

pub(crate) struct Monitor {
    stream: BufReader<UnixStream>,
    plugged: BTreeSet<String>,
}

impl Monitor {
    pub fn new(stream: UnixStream) -> Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut monitor = Self { stream: BufReader::new(stream), plugged: BTreeSet::new() };
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = format!("{}\n", json!({"execute": command, "arguments": arguments}));
        self.stream.get_mut().write_all(request.as_bytes())?;
        loop {
            let mut line = String::new();
            ensure!(self.stream.read_line(&mut line)? > 0, std::io::Error::from(ErrorKind::BrokenPipe));
            let mut reply: Value = serde_json::from_str(&line)?;
            ensure!(reply["error"].is_null(), "QEMU refused {command}: {}", reply["error"]["desc"]);
            // Anything else is the greeting or an event.
            if let Some(value) = reply.get_mut("return") {
                return Ok(value.take());
            }
        }
    }

    /// False once QEMU has exited, as it does when its guest powers off.
    pub fn is_connected(&mut self) -> bool {
        self.execute("query-status", json!({})).is_ok()
    }

    pub fn plug(&mut self, disk: &Disk) -> Result<()> {
        let name = &disk.serial;
        // A flush still reaches the host's page cache, which outlives a killed QEMU. Multi-Attach shares the file.
        let mut node = json!({"driver": "file", "filename": disk.file, "locking": "off", "cache": {"no-flush": true}});
        if disk.read_errors {
            node = json!({"driver": "blkdebug", "image": node, "inject-error": [{"event": "read_aio", "errno": 5}]});
        }
        node = json!({"driver": if disk.qcow2 { "qcow2" } else { "raw" }, "file": node});
        if let Some(rate) = disk.throttle_mib_per_s {
            // The group stays behind when its disk is unplugged.
            if self.execute("qom-list", json!({"path": format!("/objects/{name}")})).is_err() {
                let limits = json!({"bps-total": rate << 20});
                self.execute("object-add", json!({"qom-type": "throttle-group", "id": name, "limits": limits}))?;
            }
            node = json!({"driver": "throttle", "throttle-group": name, "file": node});
        }
        node["node-name"] = json!(name);
        node["discard"] = json!("unmap");
        self.execute("blockdev-add", node)?;
        self.execute("device_add", json!({"driver": "nvme", "id": name, "drive": name, "serial": name}))?;
        self.plugged.insert(name.clone());
        Ok(())
    }

    /// Returns once the guest has let the disk go.
    pub fn unplug(&mut self, disk: &Disk) -> Result<()> {
        if !self.plugged.remove(&disk.serial) {
            return Ok(());
        }
        self.execute("device_del", json!({"id": disk.serial}))?;
        // QEMU refuses to delete the node for as long as the device holds it.
        poll(&format!("the guest to release {}", disk.serial), PATIENCE, || {
            let deleted = self.execute("blockdev-del", json!({"node-name": disk.serial})).is_ok();
            Ok((deleted || !self.is_connected()).then_some(()))
        })
    }

    /// The host port that QEMU chose for its one forwarding rule.
    pub fn forwarded_port(&mut self) -> Result<u16> {
        let table = self.execute("human-monitor-command", json!({"command-line": "info usernet"}))?;
        let rule = table.as_str().and_then(|table| table.lines().find(|line| line.contains("HOST_FORWARD")));
        rule.and_then(|rule| rule.split_whitespace().nth(3)?.parse().ok())
            .with_context(|| format!("no forwarded port in {table}"))
    }
}

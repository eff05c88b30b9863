//! The timer that runs `pcboot fleet keep`.

use crate::host::{ENVIRONMENT_FILE, systemd};
use crate::steps::triggered;

pub const TRIGGER: &str = "pcboot-fleet.timer";

pub fn texts() -> [String; 2] {
    let description = "Keep the fleet at its minimum, and replace dead nodes";
    let service = format!(
        "[Unit]\nDescription={description}\nAfter=slurmctld.service\n[Service]\nType=oneshot\nTimeoutStartSec=30min\n\
         EnvironmentFile=-{ENVIRONMENT_FILE}\nStandardOutput=null\nStandardError=journal\nExecStart={}\n",
        systemd::call_pcboot("fleet keep")
    );
    [triggered::timer(description), service]
}

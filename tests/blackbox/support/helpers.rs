//! A machine and a stack for CloudFormation's helpers: ours, or AWS's own.

use std::ops::Deref;

use pcboot_lab::{InstanceSpec, SECRET_KEY, USER_KEY};
use serde_json::Value;

use super::{Result, Sandbox};

/// The stack `wx` has `Head`, which awaits a signal; `Done`, which is complete; and `Bare`, which has no metadata.
pub struct Helpers {
    sandbox: Sandbox,
    /// Scripts have these as variables, and in metadata each stands for `$NAME`.
    values: Vec<(&'static str, String)>,
}

impl Deref for Helpers {
    type Target = Sandbox;
    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Helpers {
    /// `originals` is the directory of AWS's programs.
    pub fn new(originals: Option<&str>) -> Result<Self> {
        let sandbox = Sandbox::with_debian(InstanceSpec { imds_v1: originals.is_some(), ..Default::default() })?;
        let (cloud, instance) = (&sandbox.cloud, &sandbox.instance);
        ["Head", "Done", "Bare"].iter().for_each(|resource| cloud.add_resource("wx", resource, 1));
        cloud.complete_resource("wx", "Done");
        for path in ["plain", "private/plain"] {
            cloud.serve(instance, path, "served {{word}}\n");
        }
        cloud.put_object("site", "a b/key", "stored\n");
        for name in ["cfn-init", "cfn-signal", "cfn-get-metadata", "cfn-hup"] {
            let target = originals.map_or("pcboot".into(), |directory| format!("{directory}/{name}"));
            std::os::unix::fs::symlink(target, sandbox.path(&format!("run/bin/{name}")))?;
        }
        if originals.is_some() {
            sandbox.serve_metadata_at_its_address()?;
        }
        let values = vec![
            ("URL", instance.aws_url()),
            ("AT", format!("--region eu-west-1 --url {}", instance.aws_url())),
            ("HANDLE", cloud.add_handle(instance, "wx", "Wait", 1)),
            ("ROLE", instance.role.clone()),
            ("KEY", USER_KEY.into()),
            ("SECRET", SECRET_KEY.into()),
        ];
        Ok(Self { sandbox, values })
    }

    /// Gives it to `Head` and `Done`, and puts it in the file `/run/m.json`.
    pub fn set_metadata(&self, metadata: &Value) -> Result<()> {
        let text = self
            .values
            .iter()
            .fold(metadata.to_string(), |text, (name, value)| text.replace(&format!("${name}"), value));
        ["Head", "Done"]
            .iter()
            .for_each(|resource| self.cloud.set_metadata("wx", resource, &serde_json::from_str(&text).unwrap()));
        self.write("run/m.json", text)
    }

    /// Runs a script in /srv, and returns what it printed to stdout, and its exit code.
    pub fn script(&self, script: &str) -> Result<String> {
        let values: String = self.values.iter().map(|(name, value)| format!("{name}='{value}'; ")).collect();
        self.sh(&format!(
            "{values}cd /srv; umask 022; export HOME=/root; set +e -o pipefail; ({script}\n); echo exit $?"
        ))
    }

    /// Every file in /srv, with its kind, mode, owner and content.
    pub fn files(&self) -> Result<String> {
        self.sh(r"cd /srv; find . -mindepth 1 -printf '%P %y %m %u:%g %l\n' | sort
                  find . -type f | sort | xargs -r -d '\n' grep -aH '' | cat -v || true")
    }
}

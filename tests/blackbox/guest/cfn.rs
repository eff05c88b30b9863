//! cfn-init's packages, users and services, on a machine that has the real ones.

use serde_json::json;

use crate::support::{Node, Result};

const REPOSITORY: &str = r#"
    mkdir -p /repo/web/DEBIAN; cd /repo
    printf 'Package: web\nVersion: 1.2\nArchitecture: all\nMaintainer: lab\nDescription: none\n' >web/DEBIAN/control
    dpkg-deb -Znone --build web web.deb >/dev/null
    { cat web/DEBIAN/control; echo "Filename: ./web.deb"; echo "Size: $(stat -c %s web.deb)"
      echo "SHA256: $(sha256sum web.deb | cut -c-64)"; } >Packages
    echo 'deb [trusted=yes] file:/repo ./' >/etc/apt/sources.list; apt-get -qq update"#;

const INIT_SCRIPT: &str = "#!/bin/sh
### BEGIN INIT INFO
# Provides: old
# Default-Start: 2 3 4 5
# Default-Stop: 0 1 6
### END INIT INFO
echo $1 >>/run/old";

pub fn packages_users_and_services(node: &Node) -> Result<()> {
    node.sh(REPOSITORY)?;
    node.cloud.add_resource("app", "Web", 1);
    let metadata = |greeting: &str| {
        let unit = "[Service]\nUser=web\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
        let on = |triggers: &[&str]| json!({"enabled": "true", "ensureRunning": "true", "files": triggers});
        let hook = "[reload]\ntriggers=post.update\npath=Resources.Web.Metadata\naction=/opt/aws/bin/cfn-init -s app -r Web\nrunas=root";
        json!({"AWS::CloudFormation::Init": {"config": {
            "packages": {"apt": {"web": "1.2", "bash": []}},
            "groups": {"crew": {}},
            "users": {"web": {"groups": ["crew"]}},
            "files": {
                "/etc/web.conf": {"content": greeting, "owner": "web", "mode": "000600"},
                "/etc/systemd/system/web.service": {"content": unit},
                "/etc/init.d/old": {"content": INIT_SCRIPT, "mode": "000755"},
                "/etc/cfn/cfn-hup.conf": {"content": "[main]\nstack=app"},
                "/etc/cfn/hooks.d/reload.conf": {"content": hook},
            },
            "commands": {"who": {"runas": "admin", "command": "'id -un >/tmp/who'"}},
            "services": {"sysvinit": {"web": on(&["/etc/web.conf"]), "old": on(&[])}, "systemd": {"cfn-hup": {"ensureRunning": true}}},
        }}})
    };
    node.cloud.set_metadata("app", "Web", &metadata("hello"));

    node.sh("/opt/aws/bin/cfn-init -s app -r Web; /opt/aws/bin/cfn-signal -e $? --stack app --resource Web")?;

    assert_eq!(node.cloud.stack_status("app"), "CREATE_COMPLETE");
    let state = "dpkg-query -W web; id -Gn web; cat /tmp/who /run/old; ls /etc/rc2.d/S*old; systemctl is-enabled web; systemctl is-active web cfn-hup";
    assert_eq!(node.sh(state)?, "web\t1.2\nweb crew\nadmin\nstart\n/etc/rc2.d/S01old\nenabled\nactive\nactive");
    let instance = || node.sh("systemctl show -P InvocationID web");
    let before = instance()?;
    node.sh("/opt/aws/bin/cfn-hup --no-daemon")?;

    node.cloud.set_metadata("app", "Web", &metadata("changed"));
    node.sh("systemctl restart cfn-hup")?;

    node.wait_until("test $(grep -c 'Build complete' /var/log/cfn-init.log) = 2")?;
    assert_ne!(instance()?, before);
    assert_eq!(
        node.sh("cat /etc/web.conf; echo; cat /run/old; grep -c 'apt-get' /var/log/cfn-init-cmd.log")?,
        "changed\nstart\n1"
    );
    node.sh("systemctl stop cfn-hup web; systemd-analyze verify --man=no cfn-hup.service").map(drop)
}

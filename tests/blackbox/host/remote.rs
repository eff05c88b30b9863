//! EFS and Lustre, which the lab cannot mount: the commands and fstab lines that pcboot would use.

use crate::support::{Checks, Result, Sandbox, assert_has};

#[test]
fn each_kind_of_server_gets_its_own_source_and_options() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = "storage:
  - {path: /n, nfs: 'files.example:/vol/a b', options: 'vers=4.2, ro'}
  - {path: /e, efs: {id: fs-0123abcd}}
  - {path: /t, efs: {id: fs-0123abcd, iam: true, access_point: fsap-0123456789abcdef0}}
  - {path: /l, lustre: {dns_name: fs-0f5e.fsx.eu-west-1.amazonaws.com, mount_name: k7qzxbev}}
  - {path: /scratch, instance_store: true}";
    sandbox.program("mount.nfs", "")?;
    sandbox.pcboot("step mount --dry-run", config)?.fails(1, &["`mount.efs` is not installed", "amazon-efs-utils"]);
    for name in ["mount.efs", "mount.lustre", "mdadm"] {
        sandbox.program(name, "")?;
    }

    assert_has(
        sandbox.run("step mount --dry-run")?.succeeds(),
        &[
            "mount -t nfs -o hard,noatime,_netdev,vers=4.2,ro,retry=0 'files.example:/vol/a b' /n\n",
            "+ files.example:/vol/a\\040b /n nfs hard,noatime,_netdev,vers=4.2,ro,retry=720,x-systemd.mount-timeout=12h,nofail,x-pcboot 0 0",
            "mount -t nfs4 -o nfsvers=4.1,rsize=1048576,wsize=1048576,hard,timeo=600,retrans=2,noresvport,_netdev,retry=0 \
             fs-0123abcd.efs.eu-west-1.amazonaws.com:/ /e\n",
            "mount -t efs -o _netdev,noresvport,tls,iam,accesspoint=fsap-0123456789abcdef0 fs-0123abcd:/ /t\n",
            "+ fs-0123abcd:/ /t efs _netdev,noresvport,tls,iam,accesspoint=fsap-0123456789abcdef0,",
            "+ fs-0f5e.fsx.eu-west-1.amazonaws.com@tcp:/k7qzxbev /l lustre \
             defaults,_netdev,flock,user_xattr,noatime,noauto,x-systemd.automount,",
        ],
    );
    assert_eq!(sandbox.run("step scratch --dry-run")?.succeeds(), "Nothing to change.\n");
    Ok(())
}

#[test]
fn an_optional_entry_that_fails_is_a_warning_and_leaves_no_trace() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let raid = "raid: {level: 0, volumes: [vol-00000000000000bad, vol-00000000000001bad]}";

    let output =
        sandbox.pcboot("run", &format!("storage: [{{path: /var/lib/a, {raid}, optional: true, export: false}}]"))?;

    output.fails(0, &["the optional /var/lib/a is skipped [volume-not-found]"]);
    assert_has(sandbox.run("status")?.succeeds(), &["attach warns: the optional /var/lib/a is skipped"]);
    assert_eq!([sandbox.read("etc/fstab"), sandbox.read("etc/mdadm.conf")], ["", ""]);
    Ok(())
}

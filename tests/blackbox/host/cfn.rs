//! Where the helpers do better than the originals, and what the originals cannot be asked here.

use pcboot_lab::Fault;
use serde_json::{Value, json};

use crate::support::helpers::Helpers;
use crate::support::{Result, assert_has};

fn init(machine: &Helpers, config: Value, command: &str) -> Result<String> {
    machine.set_metadata(&json!({"AWS::CloudFormation::Init": {"config": config}}))?;
    machine.script(&format!("{command} /run/m.json 2>&1"))
}

#[test]
fn an_archive_cannot_write_outside_its_target() -> Result<()> {
    let machine = Helpers::new(None)?;
    let pack = "import sys, tarfile
with tarfile.open('/run/a', 'w') as tar:
    for name, kind, to in (member.split(':') for member in sys.argv[1:]):
        info = tarfile.TarInfo(name); info.type, info.linkname, info.mode = kind.encode(), to, 0o777; tar.addfile(info)";
    machine.write("run/pack", pack)?;
    machine.script("mkdir in in2 out; echo kept >out/f; ln -s ../out in/old")?;
    let outside = || machine.sh("cd /srv; stat -c '%n %a %h %s' . in2 out out/* /srv/*");
    let before = outside()?;
    for members in [
        "../in2/f:0:",
        "/srv/in2/f:0:",
        "l:2:../out l/f:0:",
        "l:2:/srv/out l/new/f:0:",
        "old/f:0:",
        "old:5:",
        "h:1:../out/f",
        "h:1:old/f",
    ] {
        machine.sh(&format!("python3 /run/pack {members}"))?;
        assert_has(
            &init(&machine, json!({"sources": {"/srv/in": "/run/a"}}), "cfn-init")?,
            &["leads out of /srv/in", "exit 1"],
        );
    }
    machine.sh("python3 /run/pack l:2:../out/f l:0:")?;
    assert_eq!(init(&machine, json!({"sources": {"/srv/in": "/run/a"}}), "cfn-init")?, "exit 0");
    machine.sh("python3 -c \"import zipfile; zipfile.ZipFile('/run/a', 'w').writestr('../out/f', 'x')\"")?;
    assert_has(&init(&machine, json!({"sources": {"/srv/in": "/run/a"}}), "cfn-init")?, &["leads out of"]);
    assert_eq!(outside()?, before);
    Ok(())
}

#[test]
fn downloads_stream_are_checked_and_never_leave_half_a_file() -> Result<()> {
    let machine = Helpers::new(None)?;
    machine.sh("cd /run; truncate -s 200M big; tar -cf big.tar big")?;
    machine.cloud.serve(&machine.instance, "big", std::fs::read(machine.path("run/big.tar"))?);
    let config = json!({"sources": {"/srv": "$URL/big"}, "files": {"/srv/copy": {"source": "$URL/big"}}});
    let peak = "python3 -c 'import os, resource, sys; os.system(\" \".join(sys.argv[1:])); print(resource.getrusage(-1).ru_maxrss < 80000)'";
    assert_eq!(init(&machine, config, &format!("{peak} cfn-init"))?, "True\nexit 0");
    machine.sh("cd /srv; cmp big /run/big; cmp copy /run/big.tar; rm big copy; echo old >a")?;

    // The address has no region, so the first request is signed for the wrong one.
    machine.set_metadata(&json!({
        "AWS::CloudFormation::Authentication": {"a": {"type": "S3", "roleName": "$ROLE", "buckets": "other, site"}},
        "AWS::CloudFormation::Init": {"config": {"files": {"/srv/s3": {"source": "http://site.s3.amazonaws.com/a+b/key"}}}},
    }))?;
    machine.cloud.inject("GetObject", 2, Fault::Corrupt);
    assert_eq!(machine.script("http_proxy=$URL cfn-init /run/m.json; cat s3")?, "stored\nexit 0");
    assert_eq!(machine.cloud.count("GetObject"), 4);

    let said = init(&machine, json!({"files": {"/srv/a": {"source": "$URL/absent?Signature=secret"}}}), "cfn-init")?;
    assert_has(&said, &["/absent: the server answered 404", "In config config: files /srv/a", "exit 1"]);
    assert_eq!(machine.sh("cat /srv/a; ls -A /srv; ! grep -r secret /var/log")?, "old\na\ns3");
    Ok(())
}

#[test]
fn a_background_child_does_not_block_and_a_failure_shows_its_output() -> Result<()> {
    let machine = Helpers::new(None)?;
    let daemon = "(until test -e go; do sleep 0.05; done; echo still here && touch survived) &";
    let config = json!({"commands": {"a": {"command": daemon}, "b": {"command": "seq 100; echo last words >/proc/self/fd/2; exit 4"}}});
    let said = init(&machine, config, "cfn-init")?;
    assert_has(
        &said,
        &[
            "Error occurred during build: Command b failed",
            "In config config: commands b",
            "status: 4",
            "100\n",
            "last words",
            "exit 1",
        ],
    );
    machine.write("srv/go", "")?;
    pcboot_lab::wait_for("the child", || machine.path("srv/survived").exists())
}

#[test]
fn a_dry_run_shows_diffs_and_writes_nothing() -> Result<()> {
    let machine = Helpers::new(None)?;
    machine.script("printf 'one\\ntwo\\n' >a; printf same >b")?;
    let state = || machine.sh("find /srv /etc /var/lib /var/log /var/tmp ! -path /var/tmp -printf '%p %T@\\n'");
    let config = json!({
        "groups": {"crew": {}},
        "users": {"zed": {"groups": ["crew"]}},
        "sources": {"/srv/d": "$URL/unasked"},
        "files": {"/srv/a": {"content": "one\n2\n", "owner": "zed"}, "/srv/b": {"content": "same"}, "/srv/new/c": {"source": "$URL/plain"}},
        "commands": {"x": {"test": "touch tested", "command": ["touch", "a b"]}},
        "services": {"systemd": {"web": {"files": ["/srv/a"]}, "calm": {"files": ["/srv/b"]}}},
    });
    let before = state()?;
    let plan = init(&machine, config, "cfn-init --dry-run")?;
    let lines = [
        "groupadd -r",
        "-G crew -- zed",
        "unpack http",
        "for zed:root\n  - two\n  + 2\n",
        "+ served",
        "if: touch tested\n  touch 'a b'",
    ];
    assert_has(&plan, &lines);
    assert_has(&plan, &["systemctl reload-or-restart web", "Nothing was changed.\nexit 0"]);
    assert!(!plan.contains("/srv/b") && !plan.contains("calm"), "{plan}");
    assert_eq!(state()?, before);
    Ok(())
}

#[test]
fn throttling_is_outlasted_and_explosive_input_refused() -> Result<()> {
    let machine = Helpers::new(None)?;
    machine.cloud.inject("SignalResource", 3, Fault::Error { status: 400, code: "Throttling", message: "" });
    assert_eq!(machine.script("pcboot cfn-signal --stack wx --resource Head $AT")?, "exit 0");
    assert_eq!(machine.cloud.resource_status("wx", "Head"), "CREATE_COMPLETE");

    let twice = |level: usize| {
        (
            format!("s{level}"),
            json!([{"ConfigSet": format!("s{}", level + 1)}, {"ConfigSet": format!("s{}", level + 1)}]),
        )
    };
    let sets = Value::from_iter((0..60).map(twice).chain([("s60".into(), json!("config"))]));
    machine.set_metadata(&json!({"AWS::CloudFormation::Init": {"configSets": sets, "config": {}}}))?;
    assert_has(&machine.script("cfn-init /run/m.json 2>&1")?, &["over 10000 configs"]);
    let file = json!({"content": "{{#a}}".repeat(30) + &"{{/a}}".repeat(30), "context": {"a": [1, 2, 3]}});
    assert_has(&init(&machine, json!({"files": {"/srv/a": file}}), "cfn-init")?, &["it expands too far"]);
    assert_has(&machine.script("cfn-init /dev/urandom 2>&1")?, &["larger than 64 MiB"]);
    Ok(())
}

/// These managers are stand-ins that know a few packages. apt is tested in a guest.
#[test]
fn each_package_manager_is_asked_for_only_what_is_lacking() -> Result<()> {
    let machine = Helpers::new(None)?;
    let manager = r#"#!/bin/bash
shopt -s extglob
case "${0##*/} $*" in
'rpm -q '*@(have|high|old-1-1)) echo 2.0-1 ;;
'rpm -qp '*/*.rpm) printf %s $(basename "${!#}" .rpm) ;;
'rpm -q'* | 'yum '*list*absent | 'gem list -i ^new'*) exit 1 ;;
'yum '*list* | 'gem list'*) ;;
*) echo "${0##*/} $*" >>/srv/calls ;;
esac"#;
    machine.write("run/bin/manager", manager)?;
    machine.sh("cd /run/bin; for name in rpm yum zypper gem easy_install; do install manager $name; done")?;
    let packages = json!({
        "yum": {"have": [], "new": "", "high": ["1.9", "1.10"]},
        "rpm": {"a": "/a/new-1-1.rpm", "b": "/a/old-1-1.rpm", "c": "unreadable"},
        "zypper": {"have": [], "new": "3"},
        "rubygems": {"have": [], "new": ["1", "2"]},
        "python": {"a": "1.0", "b": "https://example.org/b.tgz"},
    });
    assert_eq!(init(&machine, json!({"packages": packages}), "cfn-init")?, "exit 0");
    let calls = [
        "rpm -U --quiet --nosignature --replacepkgs /a/new-1-1.rpm",
        "yum -y makecache",
        "yum -y install new",
        "yum -y downgrade high-1.10",
        "zypper --non-interactive install --oldpackage new=3",
        "easy_install a==1.0 https://example.org/b.tgz",
        "gem install -b new --no-document -v = 1",
        "gem install -b new --no-document -v = 2",
    ];
    assert_eq!(Vec::from_iter(machine.read("srv/calls").lines()), calls);
    assert_has(
        &init(&machine, json!({"packages": {"yum": {"absent": []}}}), "cfn-init")?,
        &["does not have absent", "exit 1"],
    );
    Ok(())
}

#[test]
fn cfn_hup_becomes_one_daemon_and_ends_on_sigterm() -> Result<()> {
    let machine = Helpers::new(None)?;
    machine.set_metadata(&json!({"a": "b"}))?;
    machine.write("etc/cfn/cfn-hup.conf", "[main]\nstack=wx\nregion=eu-west-1\numask=077\n")?;
    machine.write(
        "etc/cfn/hooks.d/a",
        "[a]\ntriggers=post.add\npath=Resources.Done.Metadata\naction=umask >/srv/mask\n",
    )?;
    machine.write("etc/cfn/hooks.d/a.bak", "[a]\naction=false\n")?;
    assert_eq!(machine.script("cfn-hup && pgrep -x cfn-hup | diff - /var/run/cfn-hup.pid")?, "exit 0");
    assert_has(&machine.script("cfn-hup 2>&1")?, &["already running", "exit 1"]);
    pcboot_lab::wait_for("the action", || machine.read("srv/mask") == "0077\n")?;
    machine.sh("kill $(cat /run/cfn-hup.pid)")?;
    pcboot_lab::wait_for("it to end", || !machine.path("run/cfn-hup.pid").exists())
}

#[test]
fn a_zip_from_windows_gets_ordinary_modes() -> Result<()> {
    let machine = Helpers::new(None)?;
    machine.sh(r#"python3 -c 'import zipfile
member = zipfile.ZipInfo("a"); member.create_system = 0; member.external_attr = 0x20
with zipfile.ZipFile("/run/a.zip", "w") as archive: archive.writestr(member, "text")'"#)?;
    let url = machine.cloud.serve(&machine.instance, "a.zip", std::fs::read(machine.path("run/a.zip"))?);
    init(&machine, json!({"sources": {"/srv": url}}), "cfn-init")?;
    assert_eq!(machine.sh("stat -c %a /srv/a")?, "644");
    Ok(())
}

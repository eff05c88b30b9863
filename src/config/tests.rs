use proptest::prelude::*;

use super::*;
use crate::failure::{Cause, Result};

const CLEAN: &str = "\
#!/usr/bin/pcboot run
node_type: head
storage:
  - path: /shared
    volume: vol-0a1b2c3d4e5f60001
    mode: 0750
  - path: /raid
    raid: {level: 0, volumes: [vol-0a1b2c3d4e5f60002, vol-0a1b2c3d4e5f60003]}
    export: {read_only: true}
  - path: /home
    export: false
signal:
  - {stack: wx, resource: Head}
  - {stack: wx, resource: Steps, count: 3}
timeouts: {attach: 3m}
";

fn parse(bytes: impl AsRef<[u8]>) -> Result<Config> {
    Document::new("config.yaml", bytes.as_ref()).parse(None, |_| vec!["discover", "attach"])
}

#[test]
fn a_config_reads_the_same_however_it_was_saved_or_typed() {
    let clean = parse(CLEAN).unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(utf16).unwrap(), clean);
    assert_eq!(parse([CLEAN.as_bytes(), b"# caf\xe9\n"].concat()).unwrap(), clean);
    for text in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        serde_json::to_string_pretty(&clean).unwrap().replace("  ", "\t"),
        CLEAN.replace("level: 0", "level: \"0\"").replace("count: 3", "count: '3'").replace("0750", "\"750\""),
        CLEAN.replace("false", "\"false\"").replace("true", "'true'"),
        CLEAN.replace("/shared", "/shared/").replace("/raid", "//raid"),
        CLEAN.replace(": head", ": HeadNode"),
        CLEAN.replace(": head", ": MasterServer"),
        CLEAN.replace("3m", "3M"),
    ] {
        assert_eq!(parse(&text), Ok(clean.clone()), "{text}");
    }
}

#[test]
fn a_mistake_is_reported_at_its_line() {
    for (from, to, expected) in [
        ("    volume:", "    volumn:", "line 5: unknown key `volumn`: did you mean `volume`?"),
        ("read_only", "readonly", "line 9: unknown key `readonly`: did you mean `read_only`?"),
        (" vol-0a1b2c3d4e5f60001", "", "line 5: this key has no value"),
        ("vol-0a1b2c3d4e5f60001", "vol-12", "line 5: `vol-12` is not a volume id"),
        ("vol-0a1b2c3d4e5f60001", "!Ref Volume", "line 5: "),
        ("f60003", "f60001", "line 8: vol-0a1b2c3d4e5f60001 is already used on line 5"),
        ("/raid", "/shared/", "line 7: /shared is already used on line 4"),
        ("/shared", "/", "line 4: / is a system directory"),
        ("/shared", "/etc/slurm", "line 4: /etc/slurm is a system directory"),
        ("/shared", "/shared/../etc", "line 4: the path `/shared/../etc` must not contain `..`"),
        ("/shared", "NONE", "line 4: the path `NONE` must start with `/`"),
        ("level: 0", "level: 5", "line 8: RAID level `5` is not supported"),
        (", vol-0a1b2c3d4e5f60003", "", "line 7: /raid needs at least two volumes"),
        ("count: 3", "count: 4", "line 14: a count of 4 cannot be reached"),
        ("resource: Head}", "resource: Head, count: 2}", "line 13: a target that hears steps needs a gate"),
        ("stack: wx, resource: Head", "stack: wx", "line 13: a signal target has either"),
        ("attach: 3m", "attach: 180", "line 15: `180` is not a time with a unit"),
        ("attach: 3m", "atach: 3m", "line 15: unknown step `atach`: did you mean `attach`?"),
    ] {
        let failure = parse(CLEAN.replace(from, to)).unwrap_err();
        assert_eq!(failure.cause, Cause::BadConfig);
        assert!(failure.message.contains(expected), "{to}: {failure}");
    }
}

#[test]
fn a_value_that_is_not_utf_8_is_refused() {
    assert!(parse(b"storage:\n  - path: /caf\xe9\n").unwrap_err().message.contains("line 2: save the file as UTF-8"));
}

#[test]
fn huge_and_explosive_configs_are_refused() {
    assert!(parse(format!("{CLEAN}#{}", "x".repeat(MAX_BYTES))).unwrap_err().message.contains("larger than 1 MiB"));
    let mut bomb = String::from("storage:\n  - &a0 {path: /a}\n");
    for level in 1..12 {
        bomb += &format!("  - &a{level} {{<<: [{}]}}\n", vec![format!("*a{}", level - 1); 9].join(","));
    }
    assert!(parse(bomb).unwrap_err().message.contains("aliases expand too far"));
}

#[test]
fn targets_are_salvaged_from_a_config_that_is_broken_elsewhere() {
    for broken in [
        CLEAN.replace("storage", "storge"),
        CLEAN.replace("]}", ""),
        format!("{CLEAN}timeout: 1").replace("count: 3}", "count: 3, cuont: 1}\n  - 7"),
    ] {
        assert!(parse(&broken).is_err());
        assert_eq!(Document::new("", broken.as_bytes()).salvage_targets(None), parse(CLEAN).unwrap().targets());
    }
}

#[test]
fn an_error_never_quotes_a_handle_or_an_argument() {
    let hooks = ["@secret", "*secret", "token: secret"]
        .map(|arg| format!("hooks:\n  on_start:\n  - script: /a\n    args:\n    - a\n    - {arg}"));
    for text in hooks.into_iter().chain(["signal: [{handel: 'https://bucket.example/x?Signature=secret'}]".into()]) {
        let failure = parse(text).unwrap_err();
        assert!(!failure.to_string().contains("secret"), "{failure}");
    }
}

#[test]
fn a_mistake_in_a_cluster_is_reported_at_its_line() {
    let queue = "{name: a, instance_types: [m5.large], max: 2}";
    for (text, expected) in [
        ("node_type: compute".into(), "a compute node needs `head`"),
        ("head: 10.0.0.10".into(), "line 1: with `head`, say which `node_type`"),
        (format!("slurm:\n  queues:\n  - {queue}"), "line 3: `queues` needs `cluster`"),
        (format!("cluster: wx\nslurm:\n  queues:\n  - {queue}\n  - {queue}"), "line 5: the partition a is already"),
        (
            format!("cluster: wx\nslurm:\n  queues: [{queue}]\n  partitions: [{{name: b, queues: [c]}}]"),
            "line 4: unknown queue `c`",
        ),
        ("slurm:\n  settings: {Prolog: \"/a\\nSlurmUser=root\"}".into(), "line 2: a setting's value is one line"),
        (
            format!("cluster: wx\nslurm:\n  queues: [{}]", queue.replace("max", "min: 1, max")),
            "line 3: the queue a needs a `launch_template`",
        ),
        (
            format!(
                "cluster: wx\nslurm:\n  queues: [{}]",
                queue.replace("max", "launch_template: lt-0123abcd, min: 3, max")
            ),
            "line 3: the queue a has a `min` above",
        ),
        ("slurm:\n  settings: {NodeName: x}".into(), "line 2: pcboot writes `NodeName` itself"),
        ("storage:\n- {path: /a, nfs: 'b:/c', export: {}}".into(), "line 2: /a has `export`, but"),
        ("storage:\n- {path: /a, nfs: b}".into(), "line 2: `b` is not `host:/path`"),
        (
            "storage:\n- {path: /a}\n- {path: /a/b, instance_store: true}".into(),
            "line 3: /a/b is instance store, and cannot",
        ),
        (
            "storage:\n- {path: /a b, volume: vol-0123abcd}\n- {path: /a b/c}".into(),
            "line 3: /a b/c cannot be exported",
        ),
        ("hooks:\n  on_start: [{script: 'http://a/b'}]".into(), "line 2: a script is an absolute path"),
    ] {
        let failure = parse(&text).unwrap_err();
        assert!(failure.message.contains(expected), "{text}: {failure}");
    }
}

#[test]
fn a_node_takes_what_it_lacks_from_the_head_but_never_its_signals() {
    let head = parse(format!("{CLEAN}slurm: {{reports: /shared/reports, node_name: head}}")).unwrap();
    let node =
        parse("node_type: compute\nhead: 10.0.0.10\nslurm: {node_name: cpu-1}\ntimeouts: {discover: 1m}").unwrap();

    let whole = node.completed_by(parse(serde_json::to_string(&head.published()).unwrap()).unwrap());

    assert_eq!((whole.storage(), whole.timeouts.len(), whole.targets()), (head.storage(), 2, vec![]));
    let slurm = whole.slurm.unwrap();
    assert_eq!((slurm.reports.as_deref(), slurm.node_name.as_deref()), (Some("/shared/reports"), Some("cpu-1")));
}

#[test]
fn a_target_belongs_to_the_node_type_that_the_file_names() {
    let text = "node_type: head\nhead: a\nsignal: [{stack: s, resource: Head}, {stack: s, resource: Fleet, node_types: [compute]}]";
    let document = Document::new("", text.as_bytes());
    for (chosen, expected) in [(None, "Head of stack s"), (Some(NodeType::Compute), "Fleet of stack s")] {
        let targets = document.parse(chosen, |_| Vec::new()).unwrap().targets();
        assert_eq!(targets.iter().map(|target| target.address.to_string()).collect::<Vec<_>>(), [expected]);
        assert_eq!(document.salvage_targets(chosen), targets);
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn a_damaged_config_is_refused_or_reads_back_the_same(at in 0..CLEAN.len(), cut in 0..4_usize, put in ".{0,3}") {
        let text = format!("{}{put}{}", &CLEAN[..at], &CLEAN[CLEAN.len().min(at + cut)..]);
        if let Ok(config) = parse(text) {
            prop_assert_eq!(parse(serde_json::to_string(&config).unwrap()), Ok(config));
        }
    }
}

//! What must hold of each parser, whatever its input. The tests below and the targets in `fuzz/` share these checks.

use std::path::{Path, PathBuf};

use crate::config::Document;
use crate::engine::dispatch;
use crate::host::files::Snapshot;
use crate::host::mounts::{self, Mounts};
use crate::ids::Mib;
use crate::slurm::conf::Conf;
use crate::slurm::control::{self, Version};
use crate::slurm::foreign;
use crate::slurm::reports::{Report, Reports};
use crate::storage::intent::Intent;
use crate::storage::point::AttachmentPoint;
use crate::storage::probe::Content;
use crate::storage::sample::{Look, Sample};
use crate::storage::{exports, fstab, md, nvme};

/// A config that is accepted reads back the same from its own JSON.
pub fn config(bytes: &[u8]) {
    let parse = |bytes: &[u8]| Document::new("", bytes).parse(None, dispatch::names);
    Document::new("", bytes).salvage_targets(None);
    if let Ok(config) = parse(bytes) {
        assert_eq!(parse(serde_json::json!(config).to_string().as_bytes()), Ok(config));
    }
}

/// A template renders or is refused, and one with no tag is left as it is.
pub fn mustache(bytes: &[u8]) {
    let template = String::from_utf8_lossy(bytes);
    let rendered =
        crate::cfn::init::mustache::render(&template, &serde_json::json!({"a": ["é", {"a": "<"}], "b": true}));
    assert!(template.contains("{{") || rendered.as_deref() == Ok(&template));
}

/// Expanded names expand to themselves.
pub fn hostlist(bytes: &[u8]) {
    if let Ok(names) = crate::hostlist::expand(&String::from_utf8_lossy(bytes)) {
        assert_eq!(crate::hostlist::expand(&names.join(",")), Ok(names));
    }
}

/// An edit keeps every node, and is needed only once.
pub fn slurm_conf(bytes: &[u8]) {
    let pass = |content: &[u8]| {
        let main = Snapshot { path: "/slurm.conf".into(), content: Some(content.into()) };
        let conf = Conf::parse(main, &mut |path: PathBuf| Ok(Snapshot { path, content: Some(Vec::new()) })).ok()?;
        let groups = foreign::groups(&conf, Version(24, 11), Path::new("")).ok()?;
        let names: Vec<_> = groups.iter().flat_map(|group| group.names.clone()).collect();
        let report = Report { memory: Mib(1000), instance_type: None, topology: None };
        let reports = Reports(names.iter().map(|name| (name.clone(), Ok(report.clone()))).collect());
        let verdicts: Vec<_> =
            groups.iter().map(|group| (group, group.decide(&reports, None, &mut Vec::new()))).collect();
        Some((names, foreign::edits(&conf, &verdicts).pop().map(|edit| edit.result().bytes().to_vec())))
    };
    if let Some((names, Some(edited))) = pass(bytes) {
        assert_eq!(pass(&edited), Some((names, None)), "{}", String::from_utf8_lossy(&edited));
    }
}

/// What Slurm's programs print yields plausible numbers or none.
pub fn slurm_output(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(report) = Report::parse(&text) {
        assert!(report.memory >= Mib(64) && report.topology.is_none_or(|topology| topology.cores() > 0));
    }
    let nodes = control::parse_nodes(&text);
    assert_eq!(nodes.len(), text.lines().filter(|line| line.starts_with("NodeName=")).count());
    assert!(nodes.iter().all(|node| node.registered_memory().is_none() || node.reason.contains("reported")));
}

/// fstab, mdadm.conf, exports and the mount table: an edit is needed only once, and what is written reads back.
pub fn system_tables(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert_eq!(mounts::unescape(&mounts::escape(&text)), text);
    assert!(Mounts::parse(&text).at("").is_none_or(|mount| mount.kind != "autofs"));

    let lines = [fstab::Line::new("/dev/a b".into(), "/a#b", "ext4", "defaults")];
    let edited = fstab::with(bytes, &lines);
    assert_eq!(fstab::lines(&edited).into_iter().filter(fstab::Line::is_ours).collect::<Vec<_>>(), lines);
    assert_eq!(fstab::with(&edited, &lines), edited);

    let arrays = [("/dev/md/a".to_owned(), md::ArrayUuid(uuid::Uuid::max()).to_string())];
    let edited = md::conf_with(bytes, &arrays);
    assert!(String::from_utf8_lossy(&edited).contains(&arrays[0].1));
    assert_eq!(md::conf_with(&edited, &arrays), edited);

    let shares = exports::shares(&text);
    assert_eq!(exports::shares(&exports::render(&shares)), shares);
}

/// A disk's own bytes: only zeros pass for zeros, and a written first block is never taken for our unfinished work.
pub fn disk(bytes: &[u8]) {
    let mut block = [0; 4096];
    block.iter_mut().zip(bytes.iter().cycle()).for_each(|(slot, byte)| *slot = *byte);
    let is_zeros = block == [0; 4096];
    let sample = Sample([0, 4096, 8192].map(|offset| (offset, block.into())).into());
    assert_eq!(sample.uniform() == Ok(Look::Zeros), is_zeros);
    let intent = Intent::Format { uuid: uuid::Uuid::max(), before: Vec::new() };
    assert_eq!(intent.is_unfinished_format(&Content::Unsigned(sample)), is_zeros);

    block[..2].copy_from_slice(&[0x0f, 0x1d]);
    if let Some(point) = nvme::parse(&block).as_deref().and_then(AttachmentPoint::parse) {
        assert_eq!(AttachmentPoint::parse(&point.device()), Some(point));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    /// Runs of these words, with stray bytes among them.
    fn soup(words: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
        let word = prop::sample::select(words).prop_map(|word| word.as_bytes().to_vec());
        prop::collection::vec(prop_oneof![12 => word, 1 => any::<[u8; 1]>().prop_map(Vec::from)], 0..24)
            .prop_map(|parts| parts.concat())
    }

    #[test]
    fn what_fuzzing_has_found() {
        super::slurm_conf(b"\r\nNodeName=a\r");
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 2000, ..crate::testing::seeded() })]
        #[test]
        fn config(bytes in soup(&["cluster: a\n", "storage:\n", "- path: /a", "/ b", "\n", "  mode: 7", "  nfs: a:/", "slurm:\n", "imds: ", "true", "timeout: 1", "s", "signal: ", "[{handle: 'http://a'}]", "hooks: {on_start: [{script: /a, args: [", "]}]}"])) {
            super::config(&bytes);
        }

        #[test]
        fn mustache(bytes in soup(&["{{", "}}", "{", "}", "{{#a}}", "{{/a}}", "{{^b}}", "{{/b}}", "{{=é |=}}", "é", "|", "!", ".", "a", " ", "\r\n"])) {
            super::mustache(&bytes);
        }

        #[test]
        fn hostlist(bytes in soup(&["a", "[", "]", "[1-3]", "[08,9]", ",", "-", "1", " "])) {
            super::hostlist(&bytes);
        }

        #[test]
        fn slurm_conf(bytes in soup(&["\nNodeName=", "\nNodeName=a", "DEFAULT", "b[1-2]", " RealMemory=", " RealMemory=2000", "9", "\\", "\n", "\r\n", "\"", " ", "#", " # pcboot: ", "\nInclude x"])) {
            super::slurm_conf(&bytes);
        }

        #[test]
        fn slurm_output(bytes in soup(&["NodeName=", " RealMemory=", "1024", "0", " Boards=", " SocketsPerBoard=1024", " CoresPerSocket=1024", " ThreadsPerCore=2", "\n", " Reason=", "(reported:", "State="])) {
            super::slurm_output(&bytes);
        }

        #[test]
        fn system_tables(bytes in soup(&["/a", " ", "\n", "\\040", "\\", "#", " x-pcboot", "ARRAY ", "/dev/md/a", " # pcboot", " - ", "h(rw,a)", "(", ")"])) {
            super::system_tables(&bytes);
        }

        #[test]
        fn disk(bytes in soup(&["\0", "sdf", "/dev/xvdba", "        ", "XFSB", "\u{2}\0"])) {
            super::disk(&bytes);
        }
    }
}

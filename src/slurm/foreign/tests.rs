use std::collections::BTreeMap;
use std::path::PathBuf;

use proptest::prelude::*;

use super::*;
use crate::host::files::Snapshot;

#[derive(Debug, Clone, PartialEq)]
struct Files(BTreeMap<PathBuf, String>);

impl Files {
    fn new(main: &str, included: &str) -> Self {
        Self([("/s/slurm.conf".into(), main.into()), ("/s/nodes.conf".into(), included.into())].into())
    }

    fn text(&self, name: &str) -> &str {
        &self.0[&PathBuf::from("/s").join(name)]
    }

    fn conf(&self) -> Result<Conf> {
        let mut read =
            |path: PathBuf| Ok(Snapshot { content: self.0.get(&path).map(|text| text.clone().into()), path });
        Conf::parse(read("/s/slurm.conf".into())?, &mut read)
    }

    /// One run of the step. Returns its warnings.
    fn run(&mut self, reported: &[(&str, u64)], estimate: Option<&Estimate>) -> Vec<String> {
        let report = |memory: u64| Ok(Report { memory: Mib(memory), instance_type: None, topology: None });
        let reports = Reports(reported.iter().map(|(name, memory)| (name.to_string(), report(*memory))).collect());
        let (conf, mut warnings) = (self.conf().unwrap(), Vec::new());
        let groups = groups(&conf, Version(22, 5), Path::new("")).unwrap();
        let verdicts: Vec<_> = groups.iter().map(|g| (g, g.decide(&reports, estimate, &mut warnings))).collect();
        self.0.extend(edits(&conf, &verdicts).iter().map(|edit| (edit.path().into(), edit.result().text().into())));
        warnings
    }

    /// What Slurm would give each node line, by its own rule for defaults.
    fn effective(&self) -> BTreeMap<String, u64> {
        let (mut default, mut values) = (1, BTreeMap::new());
        for statement in self.conf().unwrap().entries.iter().map(|entry| &entry.statement) {
            let value = statement.get("realmemory").map_or(default, |text| text.parse().unwrap());
            match statement.node_names() {
                Some(_) if statement.is_node_default() => default = value,
                Some(names) => drop(values.insert(names.to_owned(), value)),
                None => {}
            }
        }
        values
    }
}

#[test]
fn a_group_without_a_value_gets_one_that_reaches_no_other() {
    let mut files = Files::new("NodeName=a[1-2] CPUs=16\nNodeName=b1\n", "");
    files.run(&[("a1", 63622), ("a2", 64000)], None);
    assert_eq!(
        files.text("slurm.conf"),
        "NodeName=DEFAULT RealMemory=62349 # pcboot: measured for=a1\nNodeName=a[1-2] CPUs=16\n\
         NodeName=DEFAULT RealMemory=1 # pcboot: end\nNodeName=b1\n"
    );
}

#[test]
fn the_value_survives_when_an_included_file_is_regenerated() {
    let nodes = "NodeName=a[1-2]\nNodeName=b1\n";
    let mut files = Files::new("include nodes.conf\n", nodes);
    files.run(&[("a1", 1000), ("b1", 2000)], None);
    assert_eq!(files.effective(), [("a[1-2]".into(), 980), ("b1".into(), 1960)].into());

    files.0.insert("/s/nodes.conf".into(), nodes.into());
    assert_eq!(files.effective(), [("a[1-2]".into(), 980), ("b1".into(), 980)].into());
}

#[test]
fn an_administrators_value_changes_only_if_a_node_would_drain() {
    let before =
        "NodeName=a1 RealMemory=64000 # theirs\nNodeName=b1 RealMemory=100\nNodeName=c1 RealMemory=64000 State=CLOUD\n";
    let mut files = Files::new(before, "");
    files.run(&[("a1", 63622), ("b1", 63622), ("c1", 63622)], None);
    assert_eq!(files.text("slurm.conf"), before.replacen("64000", "62349", 1));
}

#[test]
fn an_absurd_report_does_not_decide_how_far_a_value_is_lowered() {
    let mut files = Files::new("NodeName=a[1-2] RealMemory=64000\n", "");
    assert_eq!(files.run(&[("a1", 63622), ("a2", 100)], None).len(), 1);
    assert_eq!(files.effective()["a[1-2]"], 62349);
}

#[test]
fn an_estimate_serves_until_the_first_report_and_guards_against_an_absurd_one() {
    let estimate = Estimate::new("m5.4xlarge".parse().unwrap(), Mib(65536));
    let mut files = Files::new("NodeName=a[1-2]\n", "");
    files.run(&[], Some(&estimate));
    assert_eq!(files.effective()["a[1-2]"], 62003);

    let warnings = files.run(&[("a1", 63622), ("a2", 50000)], None);
    assert_eq!(files.effective()["a[1-2]"], 62349);
    assert!(warnings[0].starts_with("the report of a2 is set aside"), "{warnings:?}");
}

#[test]
fn a_file_that_slurm_would_refuse_is_reported_at_its_line() {
    for (main, included, expected) in [
        ("\nNodeName=a RealMemory=4G\n", "", "/s/slurm.conf, line 2: RealMemory is not a number"),
        ("Include nodes.conf\n", "NodeName=a[2-1]\n", "/s/nodes.conf, line 1: bad host list"),
        ("Include absent.conf\n", "", "the included file absent.conf does not exist"),
        ("Include nodes.conf\n", "Include nodes.conf\n", "its includes loop"),
    ] {
        let failure = Files::new(main, included)
            .conf()
            .and_then(|conf| groups(&conf, Version(24, 11), Path::new("")))
            .unwrap_err();
        assert!(failure.message.contains(expected), "{failure}");
    }
}

/// A line, in which `@` stands for a new node's name, and that node's report.
fn lines() -> impl Strategy<Value = Vec<(String, Option<u64>)>> {
    let line = "(NodeName=@( CPUs=2| \\\\\n CPUs=2)?( RealMemory=(900|1500))?|nodename=default RealMemory=(800|1600)|Port=1|)( # note)?\r?\n";
    prop::collection::vec((line, prop::option::of(1000..1400_u64)), 0..5)
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn every_node_ends_with_the_right_value_and_a_second_run_changes_nothing(parts in [lines(), lines(), lines()]) {
        let mut reported = Vec::new();
        let [before, inside, after] = parts.map(|lines| {
            let name = |(line, report): (String, Option<u64>)| {
                let name = format!("n{}", reported.len());
                reported.push((name.clone(), report));
                line.replace('@', &name)
            };
            lines.into_iter().map(name).collect::<String>()
        });
        let reports: Vec<_> = reported.iter().filter_map(|(name, report)| Some((name.as_str(), (*report)?))).collect();
        let original = Files::new(&format!("{before}Include nodes.conf\n{after}"), &inside);
        let mut files = original.clone();

        files.run(&reports, None);

        let expected = original.effective().into_iter().map(|(name, old)| {
            let report = reports.iter().find(|(node, _)| *node == name).map(|(_, report)| *report);
            (name, report.filter(|report| old == 1 || *report < old).map_or(old, |report| report * 98 / 100))
        });
        prop_assert_eq!(files.effective(), expected.collect::<BTreeMap<_, _>>());
        let once = files.clone();
        files.run(&reports, None);
        prop_assert_eq!(files, once);
    }
}

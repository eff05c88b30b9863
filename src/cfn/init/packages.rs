//! `packages`. Each manager returns the names of those that it changed.

use std::collections::BTreeMap;

use super::build::Build;
use super::versions;
use crate::cfn::json::Texts;
use crate::cfn::mistake;
use crate::config::without_query;
use crate::failure::Result;
use crate::host::command::Command;
use crate::host::programs::{APT_GET, DPKG_QUERY, EASY_INSTALL, GEM, RPM, YUM, ZYPPER};

/// Names, and the versions or locations that are wanted.
pub type Packages = BTreeMap<String, Texts>;

/// The system's managers go first, since they may install the others.
pub fn turn(manager: &str) -> usize {
    ["rpm", "apt", "yum", "zypper"].iter().position(|name| *name == manager).unwrap_or(usize::MAX)
}

pub async fn install(manager: &str, packages: &Packages, build: &Build) -> Result<Vec<String>> {
    let mut words = packages.iter().flat_map(|(name, versions)| versions.0.iter().chain([name]));
    if let Some(word) = words.find(|word| word.starts_with('-')) {
        return Err(mistake(format!("`{word}` is not a package or a version")));
    }
    match manager {
        _ if packages.is_empty() => Ok(Vec::new()),
        "apt" => apt(packages, build).await,
        "yum" => yum(packages, build).await,
        "zypper" => zypper(packages, build).await,
        "rpm" => rpm(packages, build).await,
        "python" => python(packages, build).await,
        "rubygems" => gems(packages, build).await,
        _ => {
            tracing::warn!("Unsupported package manager: {manager}");
            Ok(Vec::new())
        }
    }
}

/// Each package with each of its versions, or once with none.
fn each(packages: &Packages) -> impl Iterator<Item = (&str, Option<&str>)> {
    packages.iter().flat_map(|(name, versions)| {
        let versions = versions.0.iter().map(|version| Some(&**version)).chain(versions.0.is_empty().then_some(None));
        versions.map(move |version| (&**name, version))
    })
}

fn spec(name: &str, separator: &str, version: Option<&str>) -> String {
    version.map_or(name.into(), |version| format!("{name}{separator}{version}"))
}

/// The output of a query that succeeds. In a dry run, its program may be still to be installed.
async fn ask(command: Command, build: &Build) -> Result<Option<String>> {
    match command.output().await {
        Err(_) if build.is_dry() => Ok(None),
        output => output.map(|output| output.status.success().then_some(output.stdout)),
    }
}

/// Names, and what to tell the manager for each.
#[derive(Default)]
struct Batch(Vec<(String, String)>);

impl Batch {
    fn add(&mut self, name: &str, spec: impl Into<String>) {
        self.0.push((name.into(), spec.into()));
    }

    async fn run(self, command: Command, kind: &str, build: &Build) -> Result<Vec<String>> {
        let (names, specs): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        if !names.is_empty() {
            build.change(command.args(specs), format!("Could not successfully install {kind} packages")).await?;
            tracing::info!("{kind} installed {}", names.join(", "));
        }
        Ok(names)
    }
}

/// It does not update the package lists: templates do that in a command.
async fn apt(packages: &Packages, build: &Build) -> Result<Vec<String>> {
    let mut batch = Batch::default();
    for (name, version) in each(packages) {
        let found =
            ask(Command::new(DPKG_QUERY).args(["-W", "-f", "${db:Status-Status} ${Version}", name]), build).await?;
        if !found.is_some_and(|found| found.starts_with(&format!("installed {}", version.unwrap_or_default()))) {
            batch.add(name, spec(name, "=", version));
        }
    }
    batch
        .run(Command::new(APT_GET).args(["-q", "-y", "install"]).env("DEBIAN_FRONTEND", "noninteractive"), "APT", build)
        .await
}

/// Each package with the highest of its versions.
fn highest(packages: &Packages) -> impl Iterator<Item = (&str, Option<&str>)> {
    packages
        .iter()
        .map(|(name, versions)| (&**name, versions.0.iter().map(String::as_str).max_by(|a, b| versions::compare(a, b))))
}

/// The installed version and release of a package, or of `name-version`.
async fn installed(spec: &str, build: &Build) -> Result<Option<String>> {
    let all = ask(Command::new(RPM).args(["-q", "--queryformat", "%{VERSION}-%{RELEASE}\n", spec]), build).await?;
    Ok(all.and_then(|all| all.lines().max_by(|a, b| versions::compare(a, b)).map(str::to_owned)))
}

async fn yum(packages: &Packages, build: &Build) -> Result<Vec<String>> {
    let (mut newer, mut older, mut has_cache) = (Batch::default(), Batch::default(), false);
    for (name, version) in highest(packages) {
        let spec = spec(name, "-", version);
        if installed(&spec, build).await?.is_some() {
            continue;
        } else if !std::mem::replace(&mut has_cache, true) {
            build.change(Command::new(YUM).args(["-y", "makecache"]), "Could not create yum cache").await?;
        }
        // A name may be a pattern, which only yum matches. And it succeeds if any one package of several exists.
        let list = async |which| {
            ask(Command::new(YUM).args(["-C", "-y", "--showduplicates", "list", which, &spec]), build).await
        };
        if !build.is_dry() && list("available").await?.is_none() {
            list("installed")
                .await?
                .ok_or_else(|| mistake(format!("Yum does not have {spec} available for installation")))?;
            continue;
        }
        let now = if version.is_some() { installed(name, build).await? } else { None };
        let is_older = version.zip(now).is_some_and(|(wanted, now)| versions::compare(wanted, &now).is_lt());
        if is_older { &mut older } else { &mut newer }.add(name, spec);
    }
    let mut changed = newer.run(Command::new(YUM).args(["-y", "install"]), "yum", build).await?;
    changed.extend(older.run(Command::new(YUM).args(["-y", "downgrade"]), "yum", build).await?);
    Ok(changed)
}

async fn zypper(packages: &Packages, build: &Build) -> Result<Vec<String>> {
    let mut batch = Batch::default();
    for (name, version) in highest(packages) {
        if installed(&spec(name, "-", version), build).await?.is_none() {
            batch.add(name, spec(name, "=", version));
        }
    }
    batch.run(Command::new(ZYPPER).args(["--non-interactive", "install", "--oldpackage"]), "zypper", build).await
}

async fn rpm(packages: &Packages, build: &Build) -> Result<Vec<String>> {
    let mut batch = Batch::default();
    for (name, location) in each(packages).filter_map(|(name, location)| Some((name, location?))) {
        let query = Command::new(RPM).args([
            "-qp",
            "--nosignature",
            "--queryformat",
            "%{NAME}-%{VERSION}-%{RELEASE}",
            location,
        ]);
        match ask(query, build).await? {
            None => tracing::error!("Could not read the package {}; it is skipped", without_query(location)),
            Some(spec) if installed(&spec, build).await?.is_none() => batch.add(name, location),
            Some(_) => {}
        }
    }
    batch.run(Command::new(RPM).args(["-U", "--quiet", "--nosignature", "--replacepkgs"]), "rpm", build).await
}

async fn python(packages: &Packages, build: &Build) -> Result<Vec<String>> {
    let mut batch = Batch::default();
    for (name, version) in each(packages) {
        batch.add(
            name,
            version.filter(|url| url.contains("://")).map_or_else(|| spec(name, "==", version), str::to_owned),
        );
    }
    batch.run(Command::new(EASY_INSTALL), "python", build).await
}

async fn gems(packages: &Packages, build: &Build) -> Result<Vec<String>> {
    let mut changed = Vec::new();
    for (name, version) in each(packages) {
        let exactly = || version.into_iter().flat_map(|version| ["-v".into(), format!("= {version}")]);
        if ask(Command::new(GEM).args(["list", "-i", &format!("^{name}$")]).args(exactly()), build).await?.is_none() {
            let command = Command::new(GEM).args(["install", "-b", name, "--no-document"]).args(exactly());
            build.change(command, format!("Failed to install gem: {}", spec(name, "-", version))).await?;
            changed.push(name.into());
        }
    }
    Ok(changed)
}

//! pcboot's lines in /etc/fstab. An option marks each, so they stay ours wherever they are moved.

use crate::host::files::with_own_lines;
use crate::host::mounts::{escape, unescape};

pub const PATH: &str = "/etc/fstab";
const MARK: &str = "x-pcboot";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub source: String,
    pub path: String,
    pub kind: String,
    pub options: String,
}

impl Line {
    /// A line for a local disk. A missing one delays only what waits for it, and not for long.
    pub fn disk(source: String, path: &str, kind: &str, options: &str) -> Self {
        Self::new(source, path, kind, &format!("{options},x-systemd.device-timeout=30s"))
    }

    /// A line whose failure does not stop the machine from booting.
    pub fn new(source: String, path: &str, kind: &str, options: &str) -> Self {
        Self { source, path: path.into(), kind: kind.into(), options: format!("{options},nofail,{MARK}") }
    }

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace().take_while(|field| !field.starts_with('#')).map(unescape);
        let (source, path) = (fields.next()?, fields.next()?);
        let path = format!("/{}", path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"));
        Some(Self { source, path, kind: fields.next()?, options: fields.next().unwrap_or_default() })
    }

    pub fn is_ours(&self) -> bool {
        self.options.split(',').any(|option| option == MARK)
    }

    /// The array that it mounts, if it goes by a number such as `/dev/md0`.
    pub fn numbered_array(&self) -> Option<&str> {
        self.source.strip_prefix("/dev/md")?.parse::<u32>().ok().map(|_| &*self.source)
    }

    fn render(&self) -> String {
        let Self { source, path, kind, options } = self;
        format!("{} {} {kind} {} 0 0", escape(source), escape(path), escape(options))
    }
}

pub fn lines(content: &[u8]) -> Vec<Line> {
    String::from_utf8_lossy(content).lines().filter_map(Line::parse).collect()
}

/// The file with exactly these lines of ours.
pub fn with(content: &[u8], wanted: &[Line]) -> Vec<u8> {
    let our_key = |line: &str| Line::parse(line).filter(Line::is_ours).map(|line| line.path);
    with_own_lines(content, our_key, &wanted.iter().map(Line::render).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn ours() -> impl Strategy<Value = Vec<Line>> {
        prop::collection::btree_set(r#"/shared(2|/é| "x'| #\\)?"#, 0..4).prop_map(|paths| {
            paths.iter().map(|path| Line::disk("/dev/disk/by-id/x".into(), path, "ext4", "defaults")).collect()
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn edits_leave_exactly_our_lines_and_never_touch_others(
            theirs in prop::collection::vec(prop_oneof![
                Just(b"UUID=1\t/shared2   ext4 defaults 0 2\n".to_vec()),
                Just(b"# /dev/x /shared ext4 x-pcboot 0 0\n".to_vec()),
                Just(b"/dev/y /data ext4 x-pcboot-not 0 0 # caf\xe9\r\n".to_vec()),
                "[ -~]{0,30}\n".prop_map(String::into_bytes),
            ], 0..6),
            first in ours(),
            second in ours(),
        ) {
            let original = theirs.concat();
            let edited = with(&with(&original, &first), &second);
            let mut found: Vec<_> = lines(&edited).into_iter().filter(Line::is_ours).collect();
            found.sort_by(|a, b| a.path.cmp(&b.path));
            prop_assert_eq!(&found, &second);
            prop_assert_eq!(&with(&edited, &second), &edited);
            prop_assert_eq!(with(&edited, &[]), original);
        }
    }

    #[test]
    fn a_file_without_a_final_newline_gains_a_whole_line() {
        let line = Line::disk("/dev/a".into(), "/a", "xfs", "nouuid");
        assert_eq!(lines(&with(b"/dev/root / ext4 rw 0 1", std::slice::from_ref(&line)))[1], line);
    }
}

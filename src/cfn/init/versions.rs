//! RPM's order of versions.

use std::cmp::Ordering;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Segment<'a> {
    Tilde,
    End,
    Letters(&'a str),
    /// Its length without leading zeros, and then its digits.
    Number(usize, &'a str),
}

fn segments(version: &str) -> Vec<Segment<'_>> {
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic(), *byte == b'~');
    let runs = version.as_bytes().chunk_by(|a, b| kind(a) == kind(b)).filter_map(|run| str::from_utf8(run).ok());
    let segment = |run| match kind(&str::as_bytes(run)[0]) {
        (true, ..) => Some(str::trim_start_matches(run, '0')).map(|digits| Segment::Number(digits.len(), digits)),
        (_, true, _) => Some(Segment::Letters(run)),
        (.., is_tilde) => is_tilde.then_some(Segment::Tilde),
    };
    runs.filter_map(segment).chain([Segment::End]).collect()
}

pub fn compare(a: &str, b: &str) -> Ordering {
    segments(a).cmp(&segments(b))
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_sort_as_rpm_sorts_them() {
        let ascending = ["1.0~rc1", "1.0", "1.0a", "1.0-1", "1.2", "1.010", "1.10.1", "10"];
        assert!(ascending.windows(2).all(|pair| super::compare(pair[0], pair[1]).is_lt()));
    }
}

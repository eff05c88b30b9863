//! Slurm's host lists, such as `cpu-[1-3,7],gpu-1`.

/// Longer lists are refused before they are built.
pub const MAX_NAMES: usize = 100_000;
/// Slurm refuses a single range that is longer.
const MAX_RANGE: u64 = 65_536;
/// Bounds the memory that a list can take, with [`MAX_NAMES`].
const MAX_NAME_BYTES: usize = 255;

/// Expands a list as Slurm does: in its order, with duplicates.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    let mut in_brackets = false;
    let separator = |c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    for pattern in list.split(separator).filter(|pattern| !pattern.is_empty()) {
        expand_pattern(pattern, &mut names).map_err(|why| format!("bad host list `{pattern:.80}`: {why}"))?;
    }
    Ok(names)
}

/// Sorts names so that `n9` comes before `n10`.
pub fn sort(names: &mut [String]) {
    names.sort_by(|a, b| split_number(a).cmp(&split_number(b)));
}

/// A name's prefix, and the number without padding that ends it.
fn split_number(name: &str) -> (&str, Option<u32>) {
    let digits = name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].trim_start_matches('0');
    digits.parse().map_or((name, None), |number| (&name[..name.len() - digits.len()], Some(number)))
}

/// Lists that expand to these names in this order. None is longer than `limit`, unless a single name nearly is.
pub fn fold(names: &[String], limit: usize) -> Vec<String> {
    let numbered: Vec<_> = names.iter().map(|name| split_number(name)).collect();
    let mut lists = Vec::new();
    for group in numbered.chunk_by(|a, b| a.0 == b.0 && a.1.is_some() && b.1.is_some()) {
        let (prefix, numbers) = (group[0].0, Vec::from_iter(group.iter().filter_map(|(_, number)| *number)));
        if numbers.len() < 2 {
            lists.push(numbers.first().map_or(prefix.into(), |number| format!("{prefix}{number}")));
            continue;
        }
        let mut bodies: Vec<String> = Vec::new();
        for run in numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).flat_map(|run| run.chunks(MAX_RANGE as usize))
        {
            let range = if let [low, .., high] = run { format!("{low}-{high}") } else { run[0].to_string() };
            match bodies.last_mut().filter(|body| prefix.len() + body.len() + range.len() + "[,]".len() <= limit) {
                Some(body) => *body += &format!(",{range}"),
                None => bodies.push(range),
            }
        }
        lists.extend(bodies.iter().map(|body| format!("{prefix}[{body}]")));
    }
    lists
}

/// One list of these names, for people to read.
pub fn compact(names: &[String]) -> String {
    let mut names = names.to_vec();
    sort(&mut names);
    fold(&names, usize::MAX).join(",")
}

struct Range {
    low: u64,
    high: u64,
    /// Padding follows the lower bound.
    width: usize,
}

fn parse_range(text: &str) -> Result<Range, String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let number = |digits: &str| match digits.parse::<u64>() {
        Ok(number) if !digits.starts_with('+') => Ok(number),
        _ => Err(format!("`{text:.40}` is not a number or a range")),
    };
    let range = Range { low: number(low)?, high: number(high)?, width: low.len() };
    match range.high.checked_sub(range.low) {
        None => Err(format!("the range {text} runs backwards")),
        Some(span) if span >= MAX_RANGE => Err(format!("the range {text} has over {MAX_RANGE} names")),
        Some(_) => Ok(range),
    }
}

fn expand_pattern(pattern: &str, names: &mut Vec<String>) -> Result<(), String> {
    let mut parts = pattern.split('[');
    let prefix = parts.next().unwrap_or_default();
    let mut groups = Vec::new();
    let (mut count, mut length) = (1_usize, prefix.len());
    for part in parts {
        let (ranges, after) = part.split_once(']').ok_or("a bracket is not closed")?;
        let ranges = ranges.split(',').map(parse_range).collect::<Result<Vec<_>, _>>()?;
        count = count.saturating_mul(ranges.iter().map(|range| (range.high - range.low + 1) as usize).sum());
        length += after.len() + ranges.iter().map(|range| range.width).max().unwrap_or(0);
        groups.push((ranges, after));
    }
    if prefix.contains(']') || groups.iter().any(|(_, after)| after.contains(']')) {
        return Err("a bracket is not opened".into());
    }
    if names.len().saturating_add(count) > MAX_NAMES {
        return Err(format!("the list has over {MAX_NAMES} names"));
    }
    if length > MAX_NAME_BYTES {
        return Err(format!("a name is longer than {MAX_NAME_BYTES} bytes"));
    }
    let choices: Vec<Vec<String>> = groups
        .iter()
        .map(|(ranges, after)| {
            let numbers = ranges.iter().flat_map(|range| (range.low..=range.high).map(|n| (n, range.width)));
            numbers.map(|(n, width)| format!("{n:0width$}{after}")).collect()
        })
        .collect();
    // Slurm varies the last bracket fastest, then the others from left to right.
    let last = choices.len().checked_sub(1);
    let fastest_first: Vec<usize> = last.into_iter().chain(0..last.unwrap_or(0)).collect();
    for mut index in 0..count {
        let mut picked = vec![""; choices.len()];
        for &group in &fastest_first {
            picked[group] = &choices[group][index % choices[group].len()];
            index /= choices[group].len();
        }
        names.push(format!("{prefix}{}", picked.concat()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_slurm_24_11_expands_them() {
        // Slurm accepts these by accident.
        let quirks = ["n[1-", "n1]", "n[[1-2]]"];
        for row in include_str!("../tests/cases/hostlists.tsv").lines().skip(1) {
            let fields: Vec<_> = row.split('\t').collect();
            let expected = if quirks.contains(&fields[0]) { "ERROR" } else { fields[1] };
            assert_eq!(expand(fields[0]).map_or("ERROR".into(), |names| names.join(",")), expected, "{}", fields[0]);
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn folded_names_expand_to_themselves(names in proptest::collection::vec("(a|b-|c0)[0-2]{0,2}", 0..60)) {
            let lists = fold(&names, 12);
            proptest::prop_assert!(lists.iter().all(|list| list.len() <= 12));
            proptest::prop_assert_eq!(expand(&lists.join(",")), Ok(names));
        }
    }

    #[test]
    fn a_list_past_the_limit_is_refused() {
        assert_eq!(expand("a[1-50000],b[1-50000]").unwrap().len(), MAX_NAMES);
        for list in ["a[1-50000],b[1-50001]", "a[1-60000]b[1-60000]c[1-60000]d[1-60000]e[1-60000]"] {
            assert!(expand(list).unwrap_err().contains("over 100000 names"));
        }
    }
}

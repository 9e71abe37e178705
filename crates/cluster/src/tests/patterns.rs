//! Which patterns are legal, and which paths they match.

use crate::Pattern;

/// Every path of one to `length_max` segments from `alphabet`.
fn all_paths(alphabet: &[&'static str], length_max: usize) -> Vec<Vec<&'static str>> {
    let mut paths: Vec<Vec<&'static str>> = alphabet.iter().map(|&first| vec![first]).collect();
    let mut next = 0;
    while paths[next].len() < length_max {
        let shorter = paths[next].clone();
        paths.extend(alphabet.iter().map(|&last| [shorter.clone(), vec![last]].concat()));
        next += 1;
    }
    paths
}

/// The meaning of a pattern, by trying every way in which `**` could take segments.
fn is_match(pattern: &[&str], path: &[&str]) -> bool {
    match pattern.split_first() {
        None => path.is_empty(),
        Some((&"**", rest)) => (0..=path.len()).any(|taken| is_match(rest, &path[taken..])),
        Some((&wanted, rest)) => {
            !path.is_empty() && (wanted == "*" || wanted == path[0]) && is_match(rest, &path[1..])
        }
    }
}

#[test]
fn one_star_takes_one_segment_and_two_take_any_number() {
    for (pattern, path, expected) in [
        ("devices/*/events", "devices/7/events", true),
        ("devices/*/events", "devices/events", false),
        ("devices/*/events", "devices/7/8/events", false),
        ("devices/**/events", "devices/events", true),
        ("devices/**/events", "devices/7/events/8/events", true),
        ("devices/**/events", "devices/7/events/8", false),
        ("devices/**", "devices", true),
        ("devices/**", "devices-old/7", false),
        ("/devices", "devices", true),
        ("devices", "Devices", false),
    ] {
        assert_eq!(Pattern::new(pattern).unwrap().matches(path), expected, "{pattern} on {path}");
    }
}

#[test]
fn every_short_pattern_agrees_with_a_search_of_all_splits() {
    let paths = all_paths(&["a", "b"], 5);
    for segments in all_paths(&["a", "b", "*", "**"], 4) {
        let pattern = Pattern::new(&segments.join("/")).unwrap();
        for path in &paths {
            let expected = is_match(&segments, path);
            assert_eq!(pattern.matches(&path.join("/")), expected, "{pattern:?} on {path:?}");
        }
    }
}

#[test]
fn a_pattern_is_bounded_and_its_stars_are_whole_segments() {
    for illegal in ["", "/", "a*", "a/*b/c", "***", "a\nb"] {
        assert!(Pattern::new(illegal).is_err(), "{illegal:?}");
    }
    assert_eq!([1024, 1025].map(|size| Pattern::new(&"a".repeat(size)).is_ok()), [true, false]);
    assert_eq!([31, 32].map(|slashes| Pattern::new(&"a/".repeat(slashes)).is_ok()), [true, false]);
}

#[test]
fn the_stem_ends_before_the_first_wildcard() {
    for (pattern, stem) in
        [("a/b", ("a/b", false)), ("/a/b/*/c/**", ("a/b", true)), ("**/a", ("", true))]
    {
        assert_eq!(Pattern::new(pattern).unwrap().stem(), stem);
    }
}

//! Matchers as sets of names.

use super::*;

const TEXTS: [&str; 6] = ["", "/", "/a", "/a/", "/ab", "/b"];

fn pairs() -> Vec<(Matcher, Matcher)> {
    let all: Vec<_> = TEXTS.into_iter().flat_map(|text| [exact(text), prefix(text)]).collect();
    all.iter().flat_map(|one| all.iter().map(move |other| (one.clone(), other.clone()))).collect()
}

/// Enough names to tell any two of the matchers apart.
fn names() -> Vec<String> {
    TEXTS.into_iter().flat_map(|text| [text.to_owned(), format!("{text}x")]).collect()
}

#[test]
fn names_are_compared_byte_for_byte() {
    let names = ["/in", "/in/a", "/inner", "/In", "/i"];
    assert_eq!(names.map(|name| exact("/in").matches(name)), [true, false, false, false, false]);
    assert_eq!(names.map(|name| prefix("/in").matches(name)), [true, true, true, false, false]);
    assert_eq!(names.map(|name| prefix("/in/").matches(name)), [false, true, false, false, false]);
    assert_eq!(names.map(|name| prefix("").matches(name)), [true; 5]);
}

#[test]
fn a_matcher_contains_another_exactly_if_it_matches_all_of_its_names() {
    for (one, other) in pairs() {
        let expected = names().iter().all(|name| one.matches(name) || !other.matches(name));
        assert_eq!(one.contains(&other), expected, "{one:?} and {other:?}");
    }
}

#[test]
fn an_intersection_matches_exactly_what_both_do() {
    for (one, other) in pairs() {
        let both = one.intersection(&other);
        for name in names() {
            assert_eq!(
                both.as_ref().is_some_and(|both| both.matches(&name)),
                one.matches(&name) && other.matches(&name),
                "{one:?} and {other:?} on {name}"
            );
        }
    }
}

#[test]
fn a_stream_may_be_written_without_its_first_slash_or_as_a_topic() {
    for (written, path) in
        [("/a.b", "/a.b"), ("a/b.c", "/a/b.c"), ("a.b", "/a/b"), ("a.", "/a/"), ("", "")]
    {
        assert_eq!(exact(written).of_streams(), exact(path));
        assert_eq!(prefix(written).of_streams(), prefix(path));
    }
}

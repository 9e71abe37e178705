//! A token's written form, and what the cluster keeps of it.

use super::*;
use crate::{Bearer, InvalidToken};

#[test]
fn a_token_is_read_back_whatever_an_editor_puts_around_it() {
    let written = Token::generate("team/ci.é").unwrap().reveal();
    for text in [written.clone(), format!(" {written}\r\n"), format!("\u{feff}{written}\n")] {
        let bearer: Bearer = text.parse().unwrap();
        assert_eq!((bearer.id(), bearer.reveal()), ("team/ci.é", written.clone()));
    }
}

#[test]
fn an_id_has_1_to_96_bytes_and_no_control_characters() {
    assert!(Token::generate(&"x".repeat(96)).is_ok());
    for id in [String::new(), "x".repeat(97), "a\tb".to_owned()] {
        assert_eq!(Token::generate(&id).err(), Some(InvalidToken::Id), "{id:?}");
    }
}

#[test]
fn text_that_is_not_an_id_and_32_bytes_is_refused() {
    let with_secret = |size_bytes: usize| format!("Y2k.{}", BASE64.encode(vec![7_u8; size_bytes]));
    assert_eq!(with_secret(32).parse::<Token>().unwrap().id(), "ci");
    let not_utf8 = with_secret(32).replacen("Y2k", "_w", 1);
    for text in [String::new(), "Y2k".to_owned(), with_secret(31), with_secret(33), not_utf8] {
        assert_eq!(text.parse::<Token>().err(), Some(InvalidToken::Form), "{text}");
    }
}

#[test]
fn a_record_accepts_only_its_own_secret() {
    let [first, second] = [(); 2].map(|()| Token::generate("ci").unwrap());
    assert!(record(&first).accepts(&first) && record(&first).is_same(&record(&first)));
    assert!(!record(&first).accepts(&second) && !record(&first).is_same(&record(&second)));
}

#[test]
fn neither_a_record_nor_debug_output_holds_the_secret() {
    let token = token("ci", 7);
    let stored = serde_json::to_string(&record(&token)).unwrap();
    assert!(
        !stored.contains("7,7,7,7") && !stored.contains(&BASE64.encode([7_u8; 32])),
        "{stored}"
    );
    assert_eq!(format!("{token:?}"), r#"Token("ci")"#);
}

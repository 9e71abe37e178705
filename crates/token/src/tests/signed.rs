//! Tokens that are derived offline.

use jsonwebtoken::{Algorithm, EncodingKey, Header};

use super::*;
use crate::{Bearer, Claims, InvalidToken, Signed};

fn parent() -> Token {
    token("parent", 1)
}

fn claims(streams: Matcher, granted: &str) -> Claims {
    Claims::new(streams, ops(granted), Timestamp(5000)).unwrap()
}

/// Signs any payload with the parent's key, as a JWT library would, and verifies it.
fn verify_payload(payload: &Value) -> Result<Option<Claims>, InvalidToken> {
    let mut header = Header::new(Algorithm::EdDSA);
    header.kid = Some("parent".to_owned());
    let key = parent().key_pair().to_pkcs8v1().unwrap();
    let text = jsonwebtoken::encode(&header, payload, &EncodingKey::from_ed_der(key.as_ref()));
    text.unwrap().parse::<Signed>()?.verify(&record(&parent()))
}

#[test]
fn claims_come_back_from_the_written_form_even_when_long_expired() {
    let delayed =
        Claims { not_before: Some(Timestamp(2000)), ..claims(prefix("/in/"), "read trim") };
    for claims in [claims(exact("/a"), "append"), delayed] {
        let text = format!("{}\n", parent().sign(&claims).reveal());
        let Ok(Bearer::Signed(signed)) = text.parse::<Bearer>() else { panic!("{text}") };
        assert_eq!(signed.parent(), "parent");
        assert_eq!(signed.verify(&record(&parent())), Ok(Some(claims)));
    }
}

#[test]
fn signing_rounds_the_expiry_down_to_a_second() {
    let asked = Claims { expires: Timestamp(5999), ..claims(exact("/a"), "read") };
    let verified = parent().sign(&asked).verify(&record(&parent())).unwrap().unwrap();
    assert_eq!(verified.expires, Timestamp(5000));
}

#[test]
fn another_secret_under_the_same_id_does_not_verify() {
    let signed = token("parent", 2).sign(&claims(exact("/a"), "read"));
    assert_eq!(signed.verify(&record(&parent())), Ok(None));
}

#[test]
fn a_signature_does_not_verify_another_tokens_claims() {
    let [narrow, wide] =
        [exact("/a"), prefix("/")].map(|streams| parent().sign(&claims(streams, "read")));
    let (_, signature) = narrow.reveal().rsplit_once('.').unwrap();
    let (content, _) = wide.reveal().rsplit_once('.').unwrap();
    let spliced: Signed = format!("{content}.{signature}").parse().unwrap();
    assert_eq!(spliced.verify(&record(&parent())), Ok(None));
}

#[test]
fn claims_permit_their_operations_on_their_streams_and_read_by_default() {
    let claims = claims(prefix("in/"), "");
    let permitted = |name: &str| {
        Vec::from_iter(ops(OPS).into_iter().filter(|&op| claims.permits(op, Some(name))))
    };
    assert_eq!(permitted("/in/a"), [Op::Read, Op::Head]);
    assert!(permitted("/inner").is_empty());
}

#[test]
fn the_claims_and_fractions_that_jwt_libraries_add_are_accepted() {
    let payload = json!({ "stream": "a", "exp": 5.5, "iat": 1, "iss": "app", "sub": "jo", "aud": "pico", "jti": "1" });
    let expected = Claims { expires: Timestamp(5500), ..claims(exact("/a"), "read") };
    assert_eq!(verify_payload(&payload), Ok(Some(expected)));
}

#[test]
fn claims_that_are_misspelt_or_ambiguous_are_refused_with_the_reason() {
    for (payload, reason) in [
        (json!({ "stream": "/a", "exp": 5, "op": ["append"] }), "no claim \"op\""),
        (json!({ "stream": "/a", "exp": 5, "ops": [] }), "grant nothing"),
        (json!({ "stream": "/a", "exp": 5, "ops": ["consume"] }), "not an operation on streams"),
        (json!({ "stream": "/a", "prefix": "/", "exp": 5 }), "either the claim"),
        (json!({ "exp": 5 }), "either the claim"),
        (json!({ "stream": "/a" }), "missing field `exp`"),
    ] {
        let refusal = verify_payload(&payload).unwrap_err().to_string();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn only_a_short_jwt_under_eddsa_that_names_its_parent_is_read() {
    let is_read = |header: Value, payload: &str| {
        format!("{}.{payload}.AAAA", BASE64.encode(header.to_string())).parse::<Signed>().is_ok()
    };
    let header = json!({ "alg": "EdDSA", "kid": "parent" });
    assert!(is_read(header.clone(), "e30"));
    assert!(!is_read(changed(&header, "alg", json!("HS256")), "e30"));
    assert!(!is_read(changed(&header, "alg", json!("none")), "e30"));
    assert!(!is_read(json!({ "alg": "EdDSA" }), "e30"));
    assert!(!is_read(header.clone(), "e30="));
    assert!(!is_read(header, &"A".repeat(4096)));
}

#[test]
fn debug_output_does_not_hold_a_signed_token() {
    let signed = parent().sign(&claims(exact("/a"), "read"));
    assert_eq!(format!("{signed:?}"), r#"Signed(by "parent")"#);
}

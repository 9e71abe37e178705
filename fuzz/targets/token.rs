//! Tokens and scopes. No text but the one that was signed may verify, and a scope that fits inside
//! another permits nothing that the other does not.
#![no_main]

use std::sync::LazyLock;

use pico_record::Timestamp;
use pico_token::{Bearer, Op, Scope, Token, TokenRecord};

static PARENT: LazyLock<TokenRecord> =
    LazyLock::new(|| Token::generate("root").unwrap().record(Scope::root(), Timestamp(0), None));

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(bearer) = text.parse::<Bearer>() {
        assert_eq!(bearer.reveal().parse::<Bearer>().unwrap().id(), bearer.id());
        match bearer {
            Bearer::Token(token) => assert!(!PARENT.accepts(&token)),
            Bearer::Signed(signed) => assert_eq!(signed.verify(&PARENT), Ok(None)),
            _ => {}
        }
    }
    let parse = |line: &str| Scope::parse(serde_json::from_str(line).ok()?).ok();
    let scopes = Vec::from_iter(text.lines().filter_map(parse));
    for scope in &scopes {
        assert_eq!(parse(&serde_json::to_string(scope).unwrap()).as_ref(), Some(scope));
        assert_eq!(Scope::root().excess_of(scope), None);
    }
    let [outer, inner] = &scopes[..] else { return };
    let texts =
        [&inner.streams, &inner.groups, &inner.tokens].into_iter().flatten().map(|it| it.text());
    for name in texts
        .flat_map(|text| [text.to_owned(), format!("{text}/x")])
        .filter(|_| outer.excess_of(inner).is_none())
    {
        let is_a_name = |op: &Op| name.starts_with('/') || op.kind() != pico_token::Kind::Stream;
        for op in [Op::Read, Op::Head, Op::Append, Op::IssueToken, Op::DescribeGroup, Op::NodeRead]
            .into_iter()
            .filter(is_a_name)
        {
            assert!(outer.permits(op, Some(&name)) || !inner.permits(op, Some(&name)));
        }
    }
});

//! Tables of routes. A route says what it needs, and no request reaches a handler without that.

use std::collections::BTreeMap;

use http::{Method, StatusCode};
use matchit::Params;
use pico_auth::Op;

use crate::ApiError;

/// One row of a table. Write it with [`routes!`](crate::routes).
#[derive(Debug)]
pub struct Route<H> {
    pub method: &'static str,
    /// [`Subject`](crate::Subject) says what its placeholders mean.
    pub pattern: &'static str,
    /// The caller needs one of these, on the path's subject if it has one. A handler checks the
    /// rest, which depends on the headers or the body. With none, only a body needs a
    /// token: that of a subscription's wake.
    pub needs: &'static [Op],
    pub handler: H,
}

/// Rows of `METHOD "pattern" [needs] => handler`.
#[macro_export]
macro_rules! routes {
    ($($method:ident $pattern:literal [$($op:ident)|*] => $handler:path,)*) => {
        &[$($crate::Route {
            method: stringify!($method),
            pattern: $pattern,
            needs: &[$(pico_auth::Op::$op),*],
            handler: |call| Box::pin($handler(call)),
        }),*]
    };
}

pub struct Router<H: 'static>(matchit::Router<Vec<&'static Route<H>>>);

/// A request's route, and what its path has in place of the placeholders.
pub type Found<'a, H> = (&'static Route<H>, Params<'a, 'a>);

impl<H> Router<H> {
    pub fn new(routes: impl IntoIterator<Item = &'static Route<H>>) -> Self {
        let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
        routes
            .into_iter()
            .for_each(|route| by_pattern.entry(route.pattern).or_default().push(route));
        let mut router = matchit::Router::new();
        for (pattern, routes) in by_pattern {
            router.insert(pattern, routes).expect("no two patterns match the same path");
        }
        Self(router)
    }

    pub fn find<'a>(&'a self, method: &Method, path: &'a str) -> Result<Found<'a, H>, ApiError> {
        let no_route = |_| ApiError::new(StatusCode::NOT_FOUND, "not_found", "no such route");
        let matched = self.0.at(path).map_err(no_route)?;
        match matched.value.iter().find(|route| route.method == method.as_str()) {
            Some(route) => Ok((route, matched.params)),
            None => {
                let methods =
                    Vec::from_iter(matched.value.iter().map(|route| route.method)).join(", ");
                let message = format!("this path takes {methods}");
                Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message))
            }
        }
    }
}

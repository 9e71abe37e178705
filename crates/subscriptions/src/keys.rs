//! The keys that sign webhook calls and lease tokens. Both derive from the cluster's secret, so
//! they are the same on every node and survive restarts.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine as _};
use pico_cluster::State;
use pico_record::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub struct Keys(hmac::Key);

impl Keys {
    pub fn of(state: &State) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, state.secret.0.map(u64::to_be_bytes).as_flattened()))
    }

    fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&self.0, purpose.as_bytes())
    }

    fn for_tokens(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.derive("lease tokens").as_ref())
    }

    fn for_webhooks(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(self.derive("webhooks").as_ref())
            .expect("any 32 bytes are a seed")
    }

    /// Encodes and signs `claims` as a lease token.
    pub(crate) fn token(&self, claims: &impl Serialize) -> String {
        let text = BASE64.encode(json!(claims).to_string());
        format!("{text}.{}", BASE64.encode(hmac::sign(&self.for_tokens(), text.as_bytes())))
    }

    /// The claims in a lease token, or `None` unless this cluster signed it.
    pub(crate) fn verify_token<T: DeserializeOwned>(&self, token: &str) -> Option<T> {
        let (text, tag) = token.split_once('.')?;
        hmac::verify(&self.for_tokens(), text.as_bytes(), &BASE64.decode(tag).ok()?).ok()?;
        serde_json::from_slice(&BASE64.decode(text).ok()?).ok()
    }

    /// The id of the key that signs webhooks.
    pub fn id(&self) -> String {
        id_of(&self.for_webhooks())
    }

    /// The public key, as a JSON Web Key Set.
    pub fn jwks(&self) -> Value {
        let pair = self.for_webhooks();
        let (kid, x) = (id_of(&pair), BASE64.encode(pair.public_key()));
        let key = json!({ "kty": "OKP", "crv": "Ed25519", "kid": kid, "use": "sig", "alg": "EdDSA", "x": x });
        json!({ "keys": [key] })
    }

    /// The value of `Webhook-Signature`.
    pub(crate) fn sign(&self, body: &str, now: Timestamp) -> String {
        let (pair, seconds) = (self.for_webhooks(), now.0 / 1000);
        let signature = BASE64.encode(pair.sign(format!("{seconds}.{body}").as_bytes()));
        format!("t={seconds},kid={},ed25519={signature}", id_of(&pair))
    }
}

/// The public key's thumbprint (RFC 7638).
fn id_of(pair: &Ed25519KeyPair) -> String {
    let x = BASE64.encode(pair.public_key());
    let members = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{x}"}}"#);
    format!("ds_{}", BASE64.encode(digest(&SHA256, members.as_bytes())))
}

//! A broker's side of SASL, with the mechanisms PLAIN (RFC 4616) and SCRAM-SHA-256 (RFC 5802).

use base64::prelude::*;
use sha2::{Digest, Sha256};

use crate::harness::PASSWORD;

pub const USER: &str = "me";
const HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const AUTHENTICATE: i16 = 36;
const AUTHENTICATION_FAILED: i16 = 58;
const SALT: &[u8] = b"salt";
const ITERATIONS: usize = 4096;

pub enum Login {
    Awaited,
    /// With the messages so far.
    Challenged(String),
    Done,
}

impl Login {
    /// The answer to a request of the login. Any other is for the broker.
    pub fn answer(&mut self, kind: i16, request: &[u8]) -> Option<Vec<u8>> {
        const EMPTY: &[u8] = &[0; 8];
        let correlation = &request[4..8];
        match kind {
            // No error, and no list of other mechanisms.
            HANDSHAKE => Some([correlation, &EMPTY[..6]].concat()),
            AUTHENTICATE => {
                let after_client_id = 10 + usize::from(request[9]);
                let reply = self.step(str::from_utf8(&request[after_client_id + 4..]).unwrap());
                let error = reply.as_ref().map_or(AUTHENTICATION_FAILED, |_| 0).to_be_bytes();
                let reply = reply.unwrap_or_default();
                let (remark, length, lifetime) = (&EMPTY[..2], reply.len() as u32, EMPTY);
                let reply = [&length.to_be_bytes(), reply.as_bytes()].concat();
                Some([correlation, &error, remark, &reply, lifetime].concat())
            }
            _ => {
                assert!(kind == API_VERSIONS || matches!(self, Self::Done), "request {kind}");
                None
            }
        }
    }

    /// `None` refuses.
    fn step(&mut self, message: &str) -> Option<String> {
        if let Self::Challenged(earlier) = self {
            let (rest, proof) = message.rsplit_once(",p=")?;
            let (transcript, secret) = (format!("{earlier},{rest}"), salted_password());
            let client_key = hmac(&secret, b"Client Key");
            let expected =
                xor(&client_key, &hmac(&Sha256::digest(&client_key), transcript.as_bytes()));
            (BASE64_STANDARD.encode(expected) == proof).then(|| *self = Self::Done)?;
            let signature = hmac(&hmac(&secret, b"Server Key"), transcript.as_bytes());
            return Some(format!("v={}", BASE64_STANDARD.encode(signature)));
        }
        if let Some(nonce) = message.strip_prefix(&format!("n,,n={USER},r=")) {
            let challenge = format!("r={nonce}x,s={},i={ITERATIONS}", BASE64_STANDARD.encode(SALT));
            *self = Self::Challenged(format!("n={USER},r={nonce},{challenge}"));
            return Some(challenge);
        }
        (message == format!("\0{USER}\0{PASSWORD}")).then(|| *self = Self::Done)?;
        Some(String::new())
    }
}

fn salted_password() -> Vec<u8> {
    let first = hmac(PASSWORD.as_bytes(), &[SALT, &1_u32.to_be_bytes()].concat());
    let rounds = std::iter::successors(Some(first), |last| Some(hmac(PASSWORD.as_bytes(), last)));
    rounds.take(ITERATIONS).reduce(|all, next| xor(&all, &next)).unwrap()
}

/// For a key of at most a block.
fn hmac(key: &[u8], message: &[u8]) -> Vec<u8> {
    let padded = [key, &[0; 64]].concat();
    let hash =
        |pad, text: &[u8]| Sha256::digest([&xor(&padded, &[pad; 64]), text].concat()).to_vec();
    hash(0x5c, &hash(0x36, message))
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

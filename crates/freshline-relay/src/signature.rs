//! Signs requests, and checks them for receivers written in Rust.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshline_core::{Error, Result};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// The header that carries `t=SECONDS,v1=BASE64`: the HMAC-SHA256 of `SECONDS.BODY` under the `secret`.
pub const SIGNATURE_HEADER: &str = "Freshline-Signature";

/// How far a signature's time may be from the receiver's clock.
const TOLERANCE: Duration = Duration::from_secs(300);

fn mac(secret: &str, seconds: u64, body: &[u8]) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    Mac::chain_update(mac, format!("{seconds}.")).chain_update(body)
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(crate) fn sign(secret: &str, now: SystemTime, body: &[u8]) -> String {
    let now = seconds(now);
    format!("t={now},v1={}", STANDARD.encode(mac(secret, now, body).finalize().into_bytes()))
}

/// Checks that `header`, the value of [`SIGNATURE_HEADER`], signs `body` and is at most five minutes old.
///
/// ```
/// use freshline::relay::verify_signature;
///
/// // This signature is right, but from 1970: the request is a replay.
/// let header = "t=1000,v1=wy3kI0HeznmhURyef3Sic0ES7c/PSJQ8l2+vBwRwZds=";
/// let error = verify_signature("key", header, b"{}").unwrap_err();
/// assert!(error.to_string().contains("five minutes"));
/// ```
///
/// # Errors
///
/// [`Error::Refused`], with the reason.
pub fn verify_signature(secret: &str, header: &str, body: &[u8]) -> Result<()> {
    let refuse = |reason: &str| Error::Refused(format!("the signature {reason}"));
    let parts = header.trim().strip_prefix("t=").and_then(|rest| rest.split_once(",v1="));
    let (signed_at, signature) = parts
        .and_then(|(time, signature)| Some((time.parse().ok()?, STANDARD.decode(signature).ok()?)))
        .ok_or_else(|| refuse("is not of the form t=SECONDS,v1=BASE64"))?;
    let matches = mac(secret, signed_at, body).verify_slice(&signature);
    matches.map_err(|_| refuse("does not match: check the secret, and pass the body's exact bytes"))?;
    if seconds(SystemTime::now()).abs_diff(signed_at) > TOLERANCE.as_secs() {
        return Err(refuse("was made more than five minutes from now: check both clocks"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_the_one_that_openssl_computes() {
        // printf '1000.{}' | openssl dgst -sha256 -hmac key -binary | base64
        let header = sign("key", SystemTime::UNIX_EPOCH + Duration::from_secs(1000), b"{}");
        assert_eq!(header, "t=1000,v1=wy3kI0HeznmhURyef3Sic0ES7c/PSJQ8l2+vBwRwZds=");
    }

    #[test]
    fn another_secret_body_or_time_is_refused() {
        let now = SystemTime::now();
        let header = sign("key", now, b"{}");
        verify_signature("key", &header, b"{}").unwrap();
        assert!(verify_signature("other", &header, b"{}").is_err());
        assert!(verify_signature("key", &header, b"{ }").is_err());
        let old = sign("key", now - TOLERANCE * 2, b"{}");
        let redated = format!("t={},{}", seconds(now), old.split_once(',').unwrap().1);
        for header in [&old, &redated, "", "t=1,v1="] {
            assert!(verify_signature("key", header, b"{}").is_err());
        }
    }
}

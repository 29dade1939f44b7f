//! Decides whether a server's certificate is good. rustls does that wherever it can read the certificate.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::Verify;
use crate::legacy::Certificate;

#[derive(Debug)]
pub(crate) struct Verifier {
    verify: Verify,
    roots: RootCertStore,
    /// The certificates that the user named. Empty if the system's are trusted, which get no leniency.
    named: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(crate) fn new(
        verify: Verify,
        named: Option<Vec<CertificateDer<'static>>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        if verify != Verify::Nothing {
            roots.add_parsable_certificates(
                named.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
            );
        }
        Self { verify, roots, named: named.unwrap_or_default(), algorithms }
    }

    fn check_issuer(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.named.contains(der) {
            return Certificate::parse(der)?.check_dates(now);
        }
        match ParsedCertificate::try_from(der) {
            Ok(parsed) => verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            ),
            Err(unreadable) => match Certificate::parse(der) {
                Ok(old) if old.is_version_1() => {
                    old.check_chain(chain, &self.named, now, self.algorithms.all)
                }
                _ => Err(unreadable),
            },
        }
    }

    fn check_name(&self, der: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
        if !self.named.is_empty() && Certificate::parse(der).is_ok_and(|it| it.is_only_named(&host.to_str()))
        {
            return Ok(());
        }
        let parsed = ParsedCertificate::try_from(der).map_err(|_| CertificateError::NotValidForName)?;
        verify_server_name(&parsed, host)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify != Verify::Nothing {
            self.check_issuer(certificate, chain, now)?;
        }
        let needs_name = match self.verify {
            Verify::Nothing | Verify::Issuer => false,
            Verify::IssuerAndNameUnlessTrusted => !self.named.contains(certificate),
            Verify::IssuerAndName => true,
        };
        if needs_name {
            self.check_name(certificate, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(der).is_ok() {
            return rustls::crypto::verify_tls12_signature(message, der, signed, &self.algorithms);
        }
        let of_scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = of_scheme.map_or(&[][..], |(_, algorithms)| algorithms);
        let is_signed = Certificate::parse(der)?.has_signed(message, signed.signature(), algorithms);
        if is_signed {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(der).is_ok() {
            return rustls::crypto::verify_tls13_signature(message, der, signed, &self.algorithms);
        }
        verify_tls13_signature_with_raw_key(
            message,
            Certificate::parse(der)?.public_key(),
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

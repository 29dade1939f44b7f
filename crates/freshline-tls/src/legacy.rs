//! The checks that rustls does not offer: for a certificate of X.509 version 1, and for a common name.

use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, Error};
use webpki::RawPublicKeyEntity;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{TbsCertificate, Version};

/// The most authorities between a server's certificate and a trusted one.
const LONGEST_CHAIN: u8 = 6;

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

pub(crate) struct Certificate {
    content: TbsCertificate,
    signature: Vec<u8>,
    public_key: SubjectPublicKeyInfoDer<'static>,
}

impl Certificate {
    pub(crate) fn parse(der: &CertificateDer<'_>) -> Result<Self, Error> {
        let parsed = x509_cert::Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
        let content = parsed.tbs_certificate;
        let public_key =
            content.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?;
        Ok(Self { content, signature: parsed.signature.raw_bytes().into(), public_key: public_key.into() })
    }

    /// Such a certificate has no extensions, so nothing in it limits what it may be used for.
    pub(crate) fn is_version_1(&self) -> bool {
        self.content.version == Version::V1 && self.content.extensions.is_none()
    }

    pub(crate) fn public_key(&self) -> &SubjectPublicKeyInfoDer<'static> {
        &self.public_key
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8], algorithms: Algorithms<'_>) -> bool {
        RawPublicKeyEntity::try_from(&self.public_key).is_ok_and(|key| {
            algorithms.iter().any(|by| key.verify_signature(*by, message, signature).is_ok())
        })
    }

    pub(crate) fn check_dates(&self, now: UnixTime) -> Result<(), Error> {
        let validity = self.content.validity;
        match now.as_secs() {
            now if now < validity.not_before.to_unix_duration().as_secs() => {
                Err(CertificateError::NotValidYet.into())
            }
            now if now > validity.not_after.to_unix_duration().as_secs() => {
                Err(CertificateError::Expired.into())
            }
            _ => Ok(()),
        }
    }

    /// Whether this has no alternative names, and its common name stands for `host`.
    pub(crate) fn is_only_named(&self, host: &str) -> bool {
        let stands_for_host = |name: &str| match (name.strip_prefix("*."), host.split_once('.')) {
            (Some(domain), Some((_, hosts_domain))) => domain.eq_ignore_ascii_case(hosts_domain),
            _ => name.eq_ignore_ascii_case(host),
        };
        let mut attributes = self.content.subject.0.iter().flat_map(|part| part.0.iter());
        let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
        self.extensions().all(|extension| extension.extn_id != SubjectAltName::OID)
            && common_name.is_some_and(|name| str::from_utf8(name.value.value()).is_ok_and(stands_for_host))
    }

    /// Follows the issuers through the certificates that the server `sent`, until one is `trusted`.
    pub(crate) fn check_chain(
        &self,
        sent: &[CertificateDer<'_>],
        trusted: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<(), Error> {
        let current = |all: &[CertificateDer<'_>]| -> Vec<Self> {
            all.iter().flat_map(Self::parse).filter(|it| it.check_dates(now).is_ok()).collect()
        };
        self.check_dates(now)?;
        let (sent, trusted, mut subject) = (current(sent), current(trusted), self);
        for below in 0..=LONGEST_CHAIN {
            let is_issuer = |issuer: &&Self| issuer.has_issued(subject, algorithms);
            // A root of version 1 cannot say that it is an authority, but the user has.
            if trusted
                .iter()
                .filter(|root| root.is_version_1() || root.may_issue(below))
                .any(|root| is_issuer(&root))
            {
                return Ok(());
            }
            let Some(issuer) = sent.iter().filter(|it| it.may_issue(below)).find(is_issuer) else { break };
            subject = issuer;
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    fn has_issued(&self, subject: &Self, algorithms: Algorithms<'_>) -> bool {
        self.content.subject == subject.content.issuer
            && subject
                .content
                .to_der()
                .is_ok_and(|signed| self.has_signed(&signed, &subject.signature, algorithms))
    }

    /// Whether this is an authority that may have `below` others under it, and has no limit that is not checked here.
    fn may_issue(&self, below: u8) -> bool {
        let is_authority = matches!(
            self.content.get::<BasicConstraints>(),
            Ok(Some((_, it))) if it.ca && it.path_len_constraint.is_none_or(|most| below <= most)
        );
        let may_sign =
            self.content.get::<KeyUsage>().is_ok_and(|usage| usage.is_none_or(|(_, it)| it.key_cert_sign()));
        let has_other_limit = self.extensions().any(|it| {
            it.extn_id == NameConstraints::OID
                || (it.critical && ![BasicConstraints::OID, KeyUsage::OID].contains(&it.extn_id))
        });
        is_authority && may_sign && !has_other_limit
    }

    fn extensions(&self) -> impl Iterator<Item = &x509_cert::ext::Extension> {
        self.content.extensions.iter().flatten()
    }
}

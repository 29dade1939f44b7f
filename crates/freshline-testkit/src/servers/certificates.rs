use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::{Daemon, program};

/// The PEM files of a new private authority, and of a certificate that it issued.
#[derive(Debug, Clone)]
pub struct Certificates {
    /// The path of the authority's certificate.
    pub authority: String,
    /// The path of a certificate for `localhost` and `127.0.0.1`.
    pub certificate: String,
    /// The path of that certificate's private key.
    pub key: String,
}

impl Certificates {
    /// Makes the files in the daemon's folder.
    pub fn new(daemon: &Daemon) -> Self {
        Self::issue(daemon).expect("making certificates")
    }

    /// What `openssl req -x509` makes: a certificate that is its own authority, with the common name `localhost`.
    pub fn self_signed(daemon: &Daemon) -> Self {
        let key = new_key(daemon, "self.key");
        openssl(daemon, "req -x509 -key self.key -subj /CN=localhost -out self.pem");
        Self { authority: daemon.path("self.pem"), certificate: daemon.path("self.pem"), key }
    }

    /// The chain of PostgreSQL's manual: a root, an intermediate, and a certificate with the common name `localhost`
    /// and no extensions. Before OpenSSL 3.2, that is one of version 1.
    pub fn common_name_only(daemon: &Daemon) -> Self {
        Self::chain(daemon, "basicConstraints = critical, CA:true")
    }

    /// The same, but the intermediate is no authority, so nobody may accept the certificate.
    pub fn issued_by_no_authority(daemon: &Daemon) -> Self {
        Self::chain(daemon, "basicConstraints = CA:false")
    }

    fn chain(daemon: &Daemon, intermediates_extensions: &str) -> Self {
        let [_, _, key] = ["root.key", "middle.key", "leaf.key"].map(|name| new_key(daemon, name));
        daemon.write("middle.cnf", intermediates_extensions);
        for command in [
            "req -x509 -key root.key -subj /CN=root -out root.pem",
            "req -new -key middle.key -subj /CN=middle -out middle.csr",
            "x509 -req -in middle.csr -CA root.pem -CAkey root.key -set_serial 1 -extfile middle.cnf -out middle.pem",
            "req -new -key leaf.key -subj /CN=localhost -out leaf.csr",
            "x509 -req -in leaf.csr -CA middle.pem -CAkey middle.key -set_serial 2 -out leaf.pem",
        ] {
            openssl(daemon, command);
        }
        let chain = ["leaf.pem", "middle.pem"]
            .map(|name| std::fs::read(daemon.path(name)).expect("reading a certificate"));
        Self {
            authority: daemon.path("root.pem"),
            certificate: daemon.write("chain.pem", chain.concat()),
            key,
        }
    }

    fn issue(daemon: &Daemon) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Freshline test authority");
        let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
        let root = authority.self_signed(&authority_key)?;
        let server = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        let certificate = server.signed_by(&key, &Issuer::new(authority, authority_key))?;
        Ok(Self {
            authority: daemon.write("ca.pem", root.pem()),
            certificate: daemon.write("server.pem", certificate.pem()),
            key: daemon.write("server.key", key.serialize_pem()),
        })
    }
}

fn new_key(daemon: &Daemon, name: &str) -> String {
    daemon.write(name, KeyPair::generate().expect("making a key").serialize_pem())
}

fn openssl(daemon: &Daemon, arguments: &str) {
    let mut command = Command::new(program("openssl"));
    let output =
        command.args(arguments.split(' ')).current_dir(daemon.path("")).output().expect("running openssl");
    assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
}

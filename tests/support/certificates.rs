//! A certificate authority of the test's own.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    /// Writes "ca.pem", and "cert.pem" with "key.pem" for 127.0.0.1.
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, directory: TempDir::new().unwrap() };
        let key = KeyPair::generate().unwrap();
        let names = ["127.0.0.1".to_owned()];
        let cert =
            CertificateParams::new(names).unwrap().signed_by(&key, &authority.issuer).unwrap();
        for (name, pem) in
            [("ca", authority.issuer.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())]
        {
            std::fs::write(authority.path(name), pem).unwrap();
        }
        authority
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.directory.path().display())
    }
}

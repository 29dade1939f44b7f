use super::{Daemon, program};
use crate::eventually;

/// Varnish, with the configuration that the docs ship.
#[derive(Debug)]
pub struct Varnish(Daemon);

impl Varnish {
    /// Starts Varnish in front of the loopback port `backend`.
    pub async fn start(backend: u16) -> Self {
        Self::with_environment(backend, "--unset=FRESHLINE_TOKEN").await
    }

    /// The same for a server that needs `token`.
    pub async fn with_token(backend: u16, token: &str) -> Self {
        Self::with_environment(backend, &format!("FRESHLINE_TOKEN={token}")).await
    }

    /// `change` is an argument of `env`.
    async fn with_environment(backend: u16, change: &str) -> Self {
        let shipped = include_str!("../../../../docs/varnish.vcl");
        assert!(shipped.contains("\"7480\""), "the shipped VCL names another port");
        let mut daemon = Daemon::default();
        let vcl = daemon.write("freshline.vcl", shipped.replace("\"7480\"", &format!("\"{backend}\"")));
        let (address, folder) = (format!("127.0.0.1:{}", daemon.port()), daemon.path("work"));
        let small = ["-s", "malloc,16m", "-l", "1m", "-p", "thread_pools=1", "-p", "thread_pool_min=10"];
        let own = ["-F", "-j", "none", "-T", "none", "-a", &address, "-n", &folder, "-f", &vcl];
        let varnishd = program("varnishd").display().to_string();
        daemon.start(&program("env"), &[&[change, &varnishd][..], &own, &small].concat()).await;
        eventually("Varnish is ready", async || daemon.log().contains("Child starts")).await;
        Self(daemon)
    }

    /// The server's URL, with no path.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.0.port())
    }
}

//! The PostgreSQL proxy, as a real process.

pub(crate) mod blog;
pub(crate) mod memory;
pub(crate) mod throughput;

use anyhow::{Context, Result};
use freshline_testkit::free_port;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::command::{Served, listening, serve_with};
use crate::fixture::{Route, statements_toml};

pub(crate) struct Proxy {
    served: Served,
    pub(crate) url: String,
}

impl Proxy {
    /// Installs triggers on every table, and starts a proxy.
    pub(crate) async fn start(database: &Route, freshness: &str) -> Result<Self> {
        let (toml, port) = (statements_toml(database, freshness), free_port());
        let served = serve_with(&toml, &format!("postgres = '127.0.0.1:{port}'")).await?;
        listening(port).await?;
        Ok(Self { served, url: database.url_at(port) })
    }

    /// How many statements it has answered from its cache.
    pub(crate) async fn hits(&self) -> Result<f64> {
        let (mut stream, mut metrics) =
            (TcpStream::connect(("127.0.0.1", self.served.http)).await?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").await?;
        stream.read_to_string(&mut metrics).await?;
        let series = r#"freshline_reads_total{cache="statements",outcome="hit-current"} "#;
        Ok(metrics.lines().find_map(|line| line.strip_prefix(series)).context("no count of hits")?.parse()?)
    }
}

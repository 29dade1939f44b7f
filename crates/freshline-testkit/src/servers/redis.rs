use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisResult};
use rustix::process::Signal;

use super::{Certificates, Daemon, Port, program};
use crate::eventually;

const DUMP: &str = "dump.rdb";

/// A Redis server that asks for a password and saves nothing by itself.
///
/// `FRESHLINE_REDIS_SERVER` names another program than `redis-server`, such as Valkey's.
#[derive(Debug)]
pub struct Redis {
    daemon: Daemon,
    sentinel: bool,
    /// For TLS, or for the cluster's bus.
    pub(super) second_port: Port,
}

impl Redis {
    /// The password of every server.
    pub const PASSWORD: &str = "redis-s3cret";

    /// Starts a server.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Starts a server with further lines of configuration, such as `"maxmemory 2mb"`.
    pub async fn start_with(lines: &[&str]) -> Self {
        Self::new(false).configured(&lines.join("\n")).await
    }

    /// Starts a server that also takes TLS, at [`Redis::tls_url`].
    pub async fn start_tls() -> (Self, Certificates) {
        Self::start_tls_with(Certificates::new).await
    }

    /// The same with other certificates, such as [`Certificates::self_signed`].
    pub async fn start_tls_with(make: fn(&Daemon) -> Certificates) -> (Self, Certificates) {
        let server = Self::new(false);
        let files = make(&server.daemon);
        let lines = format!(
            "tls-port {}\ntls-cert-file {}\ntls-key-file {}\ntls-auth-clients no",
            server.second_port.number, files.certificate, files.key
        );
        (server.configured(&lines).await, files)
    }

    pub(super) fn new(sentinel: bool) -> Self {
        Self { daemon: Daemon::killed_by(Signal::KILL), sentinel, second_port: Port::reserve() }
    }

    pub(super) async fn configured(mut self, lines: &str) -> Self {
        let mut settings = format!("bind 127.0.0.1\nport {}\n", self.port());
        if !self.sentinel {
            let password = Self::PASSWORD;
            settings += &format!("requirepass {password}\nmasterauth {password}\n");
            settings += "save \"\"\nrepl-diskless-sync-delay 0\nenable-debug-command local\n";
        }
        self.daemon.write("redis.conf", format!("{settings}{lines}\n"));
        self.start_again().await;
        self
    }

    /// The port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.daemon.port()
    }

    /// The server's URL, with the password.
    pub fn url(&self) -> String {
        if self.sentinel {
            return format!("redis://127.0.0.1:{}", self.port());
        }
        format!("redis://:{}@127.0.0.1:{}", Self::PASSWORD, self.port())
    }

    /// The URL of a server from [`Redis::start_tls`].
    pub fn tls_url(&self) -> String {
        format!("rediss://:{}@127.0.0.1:{}", Self::PASSWORD, self.second_port.number)
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let patient = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Client::open(self.url())?.get_multiplexed_async_connection_with_config(&patient).await
    }

    /// A new connection, with no timeouts.
    pub async fn connection(&self) -> MultiplexedConnection {
        self.connect().await.expect("connecting to Redis")
    }

    async fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query_async(&mut self.connect().await?).await
    }

    /// Runs one command, such as `["PTTL", key]`, on a new connection.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_query(words).await.unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    /// Runs one command, and drops its answer.
    pub async fn execute(&self, words: &[&str]) {
        self.query::<redis::Value>(words).await;
    }

    /// One field of `INFO`, or nothing if there is no such field.
    pub async fn info(&self, field: &str) -> String {
        self.query::<redis::InfoDict>(&["INFO", "everything"]).await.get(field).unwrap_or_default()
    }

    /// Kills the server. All that was not saved is lost.
    pub async fn stop(&mut self) {
        self.daemon.kill().await;
    }

    /// Starts the server after [`Redis::stop`], with what was last saved.
    pub async fn start_again(&mut self) {
        let server = std::env::var_os("FRESHLINE_REDIS_SERVER");
        let server = server.map_or_else(|| program("redis-server"), Into::into);
        let file = self.daemon.path("redis.conf");
        let arguments: &[&str] = if self.sentinel { &[&file, "--sentinel"] } else { &[&file] };
        self.daemon.start(&server, arguments).await;
        eventually("Redis answers", async || self.try_query::<()>(&["PING"]).await.is_ok()).await;
    }

    /// Suspends the process. Its sockets stay open.
    pub fn freeze(&self) {
        self.daemon.signal(Signal::STOP);
    }

    /// Resumes after [`Redis::freeze`].
    pub fn thaw(&self) {
        self.daemon.signal(Signal::CONT);
    }

    /// Saves, and returns the dump.
    pub async fn save(&self) -> Vec<u8> {
        self.execute(&["SAVE"]).await;
        std::fs::read(self.daemon.path(DUMP)).expect("reading the dump")
    }

    /// Kills the server, and starts it from `dump`.
    pub async fn restore(&mut self, dump: &[u8]) {
        self.stop().await;
        self.daemon.write(DUMP, dump);
        self.start_again().await;
    }

    /// Loads `dump` into the running server, which keeps its connections and its `run_id`.
    pub async fn reload(&self, dump: &[u8]) {
        self.daemon.write(DUMP, dump);
        self.execute(&["DEBUG", "RELOAD", "NOSAVE"]).await;
    }

    /// Starts a replica of this server.
    pub async fn replica(&self) -> Self {
        let replica = Self::start().await;
        replica.follow(self).await;
        replica
    }

    /// Makes this a replica of `primary`, and waits until it has the data.
    pub async fn follow(&self, primary: &Self) {
        self.execute(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]).await;
        eventually("the replica is linked", async || self.info("master_link_status").await == "up").await;
    }

    /// Makes a replica a primary. It gets nothing more from its old primary.
    pub async fn promote(&self) {
        self.execute(&["REPLICAOF", "NO", "ONE"]).await;
    }
}

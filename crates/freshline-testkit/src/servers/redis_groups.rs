use std::collections::HashMap;

use futures_util::future::join_all;

use super::Redis;
use crate::eventually;

const SLOTS: usize = 16384;

/// A primary and a replica, watched by one Sentinel under the name `main`.
#[derive(Debug)]
pub struct RedisSentinel {
    /// The first primary.
    pub primary: Redis,
    /// Its replica.
    pub replica: Redis,
    /// The Sentinel, which asks for no password.
    pub sentinel: Redis,
}

impl RedisSentinel {
    /// Starts all three, and waits until the Sentinel could fail over.
    pub async fn start() -> Self {
        let primary = Redis::start().await;
        let replica = primary.replica().await;
        Self { sentinel: Self::sentinel_for(&primary).await, primary, replica }
    }

    /// Starts another Sentinel for a primary that has a replica, and waits until it could fail over.
    pub async fn sentinel_for(primary: &Redis) -> Redis {
        let lines = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main {}\n\
             sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000",
            primary.port(),
            Redis::PASSWORD
        );
        let sentinel = Redis::new(true).configured(&lines).await;
        eventually("the Sentinel knows the replica", async || {
            let known: Vec<HashMap<String, String>> = sentinel.query(&["SENTINEL", "REPLICAS", "main"]).await;
            known.iter().any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
        })
        .await;
        sentinel
    }

    /// The URL that Freshline takes.
    pub fn url(&self) -> String {
        format!("redis+sentinel://:{}@127.0.0.1:{}/main", Redis::PASSWORD, self.sentinel.port())
    }

    /// Kills the primary, and waits until the Sentinel names the replica in its place.
    pub async fn fail_over(&mut self) {
        self.primary.stop().await;
        self.promoted().await;
    }

    /// Waits until the Sentinel names the replica as the primary.
    pub async fn promoted(&self) {
        eventually("the Sentinel has promoted the replica", async || {
            let (_, port): (String, u16) =
                self.sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]).await;
            port == self.replica.port()
        })
        .await;
    }
}

/// A Redis Cluster of three primaries.
#[derive(Debug)]
pub struct RedisCluster {
    /// The primaries, in the order of their slots.
    pub nodes: Vec<Redis>,
}

impl RedisCluster {
    /// Starts the nodes, and waits until each knows every slot.
    pub async fn start() -> Self {
        let nodes = join_all([Self::node(), Self::node(), Self::node()]).await;
        for (index, node) in nodes.iter().enumerate() {
            let [first, last] = [SLOTS * index / 3, SLOTS * (index + 1) / 3 - 1].map(|slot| slot.to_string());
            node.execute(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]).await;
            node.execute(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
            for earlier in &nodes[..index] {
                let [port, bus] = [earlier.port(), earlier.second_port.number].map(|port| port.to_string());
                node.execute(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await;
            }
        }
        for node in &nodes {
            eventually("the cluster is whole", async || {
                node.query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok")
            })
            .await;
        }
        Self { nodes }
    }

    async fn node() -> Redis {
        let node = Redis::new(false);
        let lines = format!("cluster-enabled yes\ncluster-port {}", node.second_port.number);
        node.configured(&lines).await
    }

    /// The URL that Freshline takes.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.nodes.iter().map(|node| format!("127.0.0.1:{}", node.port())).collect();
        format!("redis+cluster://:{}@{}", Redis::PASSWORD, hosts.join(","))
    }
}

use std::time::Duration;

use freshline_core::{BoxError, Cache, Load, Node, NodeOptions};

/// Runs an example from the documentation on a node with no servers. Its cache `name` gives "Ada", at version 1,
/// for every key.
pub fn example(run: impl AsyncFnOnce(Node, Cache<u64, String>) -> Result<(), BoxError>) {
    let load = |load: Load<u64>| async move {
        load.version(1);
        std::io::Result::Ok("Ada".to_string())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let ran = runtime.expect("a runtime").block_on(async {
        let node = Node::start(NodeOptions::default()).await?;
        let names = node.cache("name").ttl(Duration::from_secs(600)).loader(load).build()?;
        run(node, names).await
    });
    ran.expect("the example failed");
}

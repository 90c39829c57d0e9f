//! Rounds of the same kinds of work, after which the server must hold no more than before.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::workload::Workload;
use crate::support::{Standalone, files_in, setting};

const ROUNDS_MIN: usize = 30;

/// Each with the noise that it is allowed, on top of a quarter.
const MEASURES: [(&str, u64); 4] = [
    ("resident bytes", 32 << 20),
    ("data bytes", 1 << 20),
    ("disk bytes", 8 << 20),
    ("descriptors", 8),
];

/// On connections of its own, which it leaves without a goodbye.
async fn round(server: &Standalone, workload: &mut Workload, number: usize) {
    let client = server.client().await;
    let of_group = json!({"keys": ["queue"], "group": "g", "consumer": number.to_string()});
    let mut worker = client.subscribe("Stream/ReadGroup", of_group).await;
    let _stalled = client.subscribe("Stream/Read", json!({"streams": [{"key": "queue"}]})).await;
    for batch in 0..4 {
        let commands = Vec::from_iter((0..15).map(|_| workload.next()));
        let request_id = format!("{number}-{batch}");
        client.call("Batch/Execute", json!({"commands": commands, "request_id": request_id})).await;
    }
    let entry =
        |_| json!({"fields": [{"text": format!("{:x}", workload.below(u32::MAX)).repeat(200)}]});
    client
        .call("Stream/Add", json!({"key": "queue", "entries": Vec::from_iter((0..100).map(entry))}))
        .await;
    client
        .call("Stream/Ack", json!({"key": "queue", "group": "g", "ids": worker.ids(100).await}))
        .await;
    let script = format!("PFADD uv:{number} a\nPEXPIRE uv:{number} 50\n");
    assert!(server.cli(&[], script).is_success);
    if number.is_multiple_of(5) {
        let unbounded = ["s1", "s2", "s3", "dead", "timed", "g1", "g2"];
        client.call("Key/Delete", json!({"keys": unbounded})).await;
    }
}

async fn measure(server: &Standalone) -> [u64; 4] {
    let client = server.client().await;
    client.until_subscriptions(0).await;
    client.call("Admin/Checkpoint", json!({})).await;
    let process = procfs::process::Process::new(server.id() as i32).unwrap();
    let root = server.directory.path();
    [
        process.status().unwrap().vmrss.unwrap() << 10,
        client.call("Admin/Status", json!({})).await["data_bytes"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap(),
        files_in(root).iter().flat_map(|file| root.join(file).metadata()).map(|it| it.len()).sum(),
        process.fd_count().unwrap() as u64,
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn mixed_work_leaves_nothing_behind() {
    let server = Standalone::start(&["--max-memory", "32MiB"]);
    let client = server.client().await;
    let policy = json!({"idle_consumer_timeout": "1s"});
    client
        .call(
            "Stream/CreateGroup",
            json!({"key": "queue", "group": "g", "create_stream": true, "policy": policy}),
        )
        .await;
    client
        .call("Stream/Configure", json!({"key": "queue", "retention": {"max_length": 500}}))
        .await;

    let end = Instant::now() + Duration::from_secs(setting("SOAK_SECONDS", 0));
    let mut workload = Workload::new(7);
    let mut samples = Vec::new();
    while samples.len() < ROUNDS_MIN || Instant::now() < end {
        round(&server, &mut workload, samples.len()).await;
        samples.push(measure(&server).await);
    }
    println!("{} rounds", samples.len());
    for (at, (name, noise)) in MEASURES.into_iter().enumerate() {
        let thirds = samples.chunks_exact(samples.len() / 3);
        let peaks =
            Vec::from_iter(thirds.map(|third| third.iter().map(|it| it[at]).max().unwrap()));
        println!("peak {name} in each third: {peaks:?}");
        assert!(peaks[2] <= peaks[0] + peaks[0] / 4 + noise, "{name} grew: {peaks:?}");
    }
}

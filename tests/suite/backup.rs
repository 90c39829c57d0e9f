//! A backup is one moment's data, and damage to it is found.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Process, Ran, Standalone, copy_tree, files_in, fourfold, run};

fn offline(subcommand: &str, paths: &[&Path]) -> Ran {
    let mut command = fourfold();
    if subcommand == "restore" {
        command.args([subcommand, "--data-dir"]).args(paths.iter().rev());
    } else {
        command.arg(subcommand).args(paths);
    }
    run(&mut command, "")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_restores_to_one_moment() {
    let server = Standalone::start(&["--max-memory", "16MiB"]);
    let work = TempDir::new().unwrap();
    let client = server.client().await;
    let backup = work.path().join("backup");
    let restored = work.path().join("restored");
    let write = async |number: u32| {
        let text = format!(
            "{:?}",
            Vec::from_iter((0..2000).map(|it: u32| (it + number).wrapping_mul(2_654_435_761)))
        );
        let commands = json!([
            {"bitmap_set_bit": {"key": "bits", "offset": number, "value": true}},
            {"stream_add": {"key": "s", "entries": [{"fields": [{"text": text}]}]}},
        ]);
        client
            .call("Batch/Execute", json!({"commands": commands, "request_id": number.to_string()}))
            .await
    };
    let first = write(0).await;
    for number in 1..200 {
        write(number).await;
    }
    let mut command = server.command("backup");
    command.arg(&backup);
    let saving = tokio::task::spawn_blocking(move || run(&mut command, ""));
    for number in (200..).take_while(|_| !saving.is_finished()) {
        write(number).await;
    }
    let saved = saving.await.unwrap();
    assert!(saved.is_success && saved.out.contains("2 keys"), "{saved:?}");
    assert!(run(server.command("backup").arg(&backup), "").err.contains("is not empty"));
    assert!(offline("verify", &[server.directory.path()]).err.contains("in use"));
    assert!(Process::try_serve(&backup, &[]).err().unwrap().contains("is a backup"));

    assert!(offline("restore", &[&backup, &restored]).is_success);
    assert!(offline("restore", &[&backup, &restored]).err.contains("is not empty"));
    assert!(offline("verify", &[&restored]).out.starts_with("sound"));
    let twin = Process::serve(&restored, &[]);
    let twin = twin.client().await;
    let number = |it: &Value| it.as_str().unwrap().parse::<u32>().unwrap();
    let bits = number(&twin.call("Bitmap/Count", json!({"key": "bits"})).await["count"]);
    assert!(
        bits >= 200
            && bits == number(&twin.call("Stream/Length", json!({"key": "s"})).await["length"])
    );
    twin.check(
        "Stream/Range",
        json!({"key": "s", "limit": 1}),
        json!({"entries": [{"id": first["results"][1]["stream_add"]["ids"][0]}]}),
    )
    .await;

    for file in files_in(&backup) {
        let copy = copy_tree(&backup);
        let to = TempDir::new().unwrap();
        let mut bytes = std::fs::read(backup.join(&file)).unwrap();
        bytes[3] ^= 1;
        std::fs::write(copy.path().join(&file), bytes).unwrap();
        for ran in
            [offline("verify", &[copy.path()]), offline("restore", &[copy.path(), to.path()])]
        {
            assert!(
                !ran.is_success && ran.err.contains(file.to_str().unwrap()),
                "{file:?}: {ran:?}"
            );
        }
    }
}

//! A backup is one moment's data, and damage to it is found.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use walkdir::WalkDir;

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

/// The paths in a directory, itself among them, that someone other than their owner may use.
fn open_to_others(directory: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter().map(Result::unwrap);
    let open = entries.filter(|it| it.path().metadata().unwrap().permissions().mode() & 0o077 != 0);
    open.map(|it| it.path().strip_prefix(directory).unwrap().into()).collect()
}

fn open_to_all(directory: &Path) {
    for entry in WalkDir::new(directory) {
        std::fs::set_permissions(entry.unwrap().path(), Permissions::from_mode(0o755)).unwrap();
    }
}

#[tokio::test]
async fn data_and_its_copies_are_their_owners_alone() {
    let work = TempDir::new().unwrap();
    let [data, backup, restored, salvaged] =
        ["data", "backup", "restored", "salvaged"].map(|it| work.path().join(it));
    std::fs::create_dir(&backup).unwrap();
    open_to_all(&backup);

    let server = Process::serve(&data, &[]);
    server.client().await.append("s", 1..=3).await;
    let address = server.address("grpc").to_string();
    assert!(run(fourfold().args(["backup", "--addr", &address]).arg(&backup), "").is_success);
    assert!(server.terminate().await.success());
    assert!(offline("restore", &[&backup, &restored]).is_success);
    assert!(offline("salvage", &[&data, &salvaged]).is_success);
    for directory in [data, backup, restored, salvaged] {
        assert_eq!(open_to_others(&directory), [] as [&Path; 0], "{directory:?}");
    }
}

#[tokio::test]
async fn a_released_directory_is_made_private_but_for_what_is_not_ours() {
    for (neighbour, left_open) in [(None, &[][..]), (Some("notes"), &["", "notes"])] {
        let directory = copy_tree(Path::new("tests/formats/1/clean"));
        neighbour.inspect(|it| std::fs::write(directory.path().join(it), "").unwrap());
        open_to_all(directory.path());
        assert!(Process::serve(directory.path(), &[]).terminate().await.success());
        assert_eq!(
            open_to_others(directory.path()),
            Vec::from_iter(left_open.iter().map(Path::new))
        );
    }
}

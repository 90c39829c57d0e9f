use std::collections::BTreeMap;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

use super::*;
use crate::storage::shortage::is_out_of_space;

fn contents(rows: &Rows) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let rows = rows.scan(Table::Objects).map(Result::unwrap);
    rows.map(|(key, value)| (key.encode().to_vec(), value.to_vec())).collect()
}

/// Random changes, at a density that has the cursor step in some batches and seek in others.
fn change(
    batch: &mut RowBatch,
    model: &mut BTreeMap<Vec<u8>, Vec<u8>>,
    seed: u64,
) -> io::Result<()> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut object = 0;
    while object < 2000 {
        if random.random_bool(0.2) {
            let first = RowKey::Object(object);
            object += [0, 0, 0, 1, 400 / (1 + seed % 8 * 50)][random.random_range(0..5)];
            batch.delete_trees(first, RowKey::Object(object))?;
            let doomed = first.encode().to_vec()..RowKey::Object(object + 1).encode().to_vec();
            model.extract_if(doomed, |_, _| true).for_each(drop);
        } else {
            for key in [RowKey::Object(object), RowKey::Part { object, number: seed % 3 }] {
                let value = random.random_bool(0.8).then(|| vec![random.random(); 100]);
                model.remove(&key.encode()[..]);
                model.extend(value.clone().map(|it| (key.encode().to_vec(), it)));
                batch.set(key, value)?;
            }
        }
        object += random.random_range(1..=[1, 3, 600][seed as usize % 3]);
    }
    Ok(())
}

#[test]
fn appends_and_rewrites_give_the_same_rows_and_one_that_gives_up_changes_nothing() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("rows");
    let mut rows = Rows::create(&path).unwrap();
    let mut model = BTreeMap::new();
    for seed in 0..24 {
        let mut save = |floor_bytes, model: &mut _| {
            let fill = |batch: &mut RowBatch| {
                change(batch, model, seed)?;
                batch.count(1 << 20)
            };
            let saved = if seed % 4 == 3 {
                rows.rewrite(floor_bytes, fill)
            } else {
                rows.append(floor_bytes, fill)
            };
            (saved, contents(&rows))
        };
        let (refused, found) = save(u64::MAX, &mut model.clone());
        assert!(is_out_of_space(&refused.unwrap_err()) && found == model, "{seed}");
        let (saved, found) = save(0, &mut model);
        assert!(saved.is_ok() && found == model, "{seed}");
        rows.merge().unwrap();
        let tables = std::fs::read_dir(path.join("tables")).unwrap().count();
        assert_eq!(tables, rows.tree.table_count(), "{seed} left a table behind");
    }
    assert!(model.len() > 500 && contents(&Rows::open(&path).unwrap()) == model);
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1);
}

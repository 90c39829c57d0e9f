//! The files that an export writes.

use serde_json::json;

use super::bench::Bench;
use crate::support::files_in;

#[test]
fn no_cell_can_run_as_a_formula() {
    let bench = Bench::start();
    bench.ask(r#"XADD s 1 =a =1+1 +b +1 -c -1+1 @d @SUM(A1) e "\t=1" f "\r=1" g -2.5 h "'=1""#);
    assert_eq!(
        bench.ok("export s", ""),
        "_id,'=a,'+b,'-c,'@d,e,f,g,h\n1-0,'=1+1,'+1,'-1+1,'@SUM(A1),\"'\t=1\",\"'\r=1\",-2.5,''=1\n"
    );
    bench.ask("GEOADD g -73.98 -40.75 =cmd");
    let members = bench.ok("export g", "");
    assert!(
        members.starts_with("name,longitude,latitude\n'=cmd,-73.9") && members.contains(",-40.7")
    );
}

#[test]
fn entries_that_differ_keep_columns_where_they_can() {
    let bench = Bench::start();
    bench
        .server
        .resp()
        .pipeline("XADD s 1 a 1\nXADD s 2 a \"\" b 2\nXADD s 3 b 1 a 2\nXADD s 4 a \"\\xff\" a 1");
    let csv = r#"_id,a,b,_fields
1-0,1,,
2-0,"",2,
3-0,,,"[[""b"",""1""],[""a"",""2""]]"
4-0,,,"[[""a"",{""base64"":""/w==""}],[""a"",""1""]]"
"#;
    assert_eq!(bench.ok("export s", ""), csv);
    let lines = bench.ok("export s --format jsonl", "");
    assert_eq!(lines.lines().nth(2), Some(r#"{"_id":"3-0","b":"1","a":"2"}"#));
}

#[test]
fn a_failed_export_leaves_the_old_file_and_no_other() {
    let bench = Bench::start();
    bench.ok("load bits b --id-map users", "id\nann");
    bench.ok("export b out.csv --id-map users", "");
    bench.ask("SETBIT b 9 1");
    bench.fails("export b out.csv --id-map users", "", "bit 9 is set, and has no ID");
    bench.fails("export none new.csv", "", "there is no key \"none\"");
    bench.fails("export b new.geojson", "", "only for a geo set");
    assert_eq!(std::fs::read_to_string(bench.path("out.csv")).unwrap(), "id\nann\n");
    assert_eq!(files_in(bench.directory.path()).len(), 1);
}

#[test]
fn keys_of_many_pages_and_large_fences_are_whole() {
    let bench = Bench::start();
    let file = |header: &str, rows: u32, row: &dyn Fn(u32) -> String| {
        (0..rows).fold(format!("{header}\n"), |file, number| file + &row(number) + "\n")
    };
    let long = "x".repeat(3000);
    for (family, file) in [
        ("bits", file("offset", 70_000, &|it| (it * 3).to_string())),
        ("ids", file("id,offset", 70_000, &|it| format!("u{it},{it}"))),
        ("stream", file("_id,a", 1000, &|it| format!("1-{it},{long}"))),
    ] {
        bench.ok(&format!("load {family} {family}"), &file);
        assert!(bench.ok(&format!("export {family}"), "") == file, "{family}");
    }
    bench.ok("load members g", file("name,lon,lat", 9000, &|it| format!("m{it},1,1")));
    assert_eq!(bench.ok("export g", "").lines().count(), 9001);

    let corner =
        |step: u32| (f64::from(step % 40_000) / 40_000.0 * std::f64::consts::TAU).sin_cos();
    let ring = Vec::from_iter((0..=40_000).map(corner));
    let geometry = json!({"type": "Polygon", "coordinates": [ring]}).to_string();
    assert!(geometry.len() > 1 << 20);
    let fence = format!("{{\"name\":\"big\",\"stream_key\":\"e\",\"geometry\":{geometry}}}\n");
    bench.ok("load fences f --format jsonl", &fence);
    assert!(bench.ok("export f --fences --format jsonl", "") == fence);
}

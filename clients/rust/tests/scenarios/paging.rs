//! The ways to continue a paged call that the shared scenarios leave out.

use fourfold_client::Items;
use fourfold_client::proto::*;
use futures_util::TryStreamExt;

use crate::server::Server;
use crate::support::{add, number, scenario};

async fn all<T, U>(items: Items<T>, part: impl Fn(T) -> U) -> Vec<U> {
    items.map_ok(part).try_collect().await.unwrap()
}

#[test]
fn items_come_from_every_page() {
    scenario(async {
        let server = Server::start();
        let client = server.client();

        add(&client, "orders", 0..5).await;
        let newest_first =
            RangeRequest { key: "orders".into(), limit: 2, reverse: true, ..Default::default() };
        assert_eq!(
            all(client.stream().range_items(newest_first), |it| number(&it)).await,
            [4, 3, 2, 1, 0]
        );

        let offsets = vec![0, 7, 8, 900, 70_000];
        let bits = SetBitsRequest {
            key: "bits".into(),
            offsets: offsets.clone(),
            value: true,
            ..Default::default()
        };
        client.bitmap().set_bits(bits).await.unwrap();
        let source = Some(list_bits_request::Source::Key("bits".into()));
        let list = ListBitsRequest { source, limit: 2, ..Default::default() };
        assert_eq!(all(client.bitmap().list_bits_items(list.clone()), |it| it).await, offsets);
        // Either would otherwise yield nothing.
        let error = client.bitmap().list_bit_ids_items(list.clone()).next().await.unwrap();
        assert!(error.unwrap_err().message().contains("id_map is required"));
        let by_id = ListBitsRequest { id_map: "users".into(), ..list };
        let error = client.bitmap().list_bits_items(by_id).next().await.unwrap();
        assert!(error.unwrap_err().message().contains("list_bit_ids_items"));

        let names = ["a", "b", "c", "d", "e"];
        let position = Some(Position { longitude: Some(116.0), latitude: Some(39.0) });
        let members =
            names.map(|name| NewMember { name: name.into(), position, ..Default::default() });
        let cars = GeoServiceAddRequest {
            key: "cars".into(),
            members: members.into(),
            ..Default::default()
        };
        client.geo().add(cars).await.unwrap();
        let list = ListRequest { key: "cars".into(), offset: 1, limit: 2, ..Default::default() };
        assert_eq!(all(client.geo().list_items(list), |it| it.name).await, names[1..]);
        let scan = GeoServiceScanRequest { key: "cars".into(), limit: 2, ..Default::default() };
        let mut scanned = all(client.geo().scan_items(scan), |it| it.name).await;
        scanned.sort();
        assert_eq!(scanned, names);
    });
}

#[test]
fn an_error_ends_the_items() {
    scenario(async {
        let server = Server::start();
        let request = ListGroupsRequest { key: "missing".into(), ..Default::default() };
        let mut groups = server.client().stream().list_groups_items(request);
        assert_eq!(groups.next().await.unwrap().unwrap_err().reason(), Some("NO_SUCH_KEY"));
        assert!(groups.next().await.is_none());
    });
}

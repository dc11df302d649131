//! Runs the commands that the manual shows, and compares their output.

use std::{fs, path::Path};

use stagecopy_kit::{Database, SHOP, Server};

/// Runs a page's commands in the current folder. Returns its text.
fn follow(page: &str, shop: &Database, staging: &Database) -> String {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join(page);
    trycmd::TestCases::new()
        .register_bin("stagecopy", Path::new(env!("CARGO_BIN_EXE_stagecopy")))
        .env("SERVER", shop.connection_string().replace(&shop.name, "master"))
        .env("SHOP", shop.connection_string())
        .env("STAGING", staging.connection_string())
        .case(&page)
        .run();
    fs::read_to_string(page).unwrap().replace('\r', "")
}

fn write_job_of(page: &str) {
    let (_, job) = page.split_once("```toml").unwrap();
    fs::write("stagecopy.toml", job.split_once("```").unwrap().0).unwrap();
}

/// The pages share one test, since the current folder is that of the whole process.
#[test]
fn the_manual_shows_real_output() {
    let (server, folder) = (Server::sandbox(), tempfile::tempdir().unwrap());
    std::env::set_current_dir(&folder).unwrap();
    let shops = ["Shop_1", "Shop_2", "Shop_3", "Shop_Test"].map(|name| server.database_named(name.to_owned()));
    shops.iter().for_each(|shop| shop.exec(SHOP));
    let shop = &shops[0];
    the_first_job_and_the_readme(shop, &server.database());

    write_job_of(include_str!("../docs/many-databases.md"));
    follow("docs/many-databases.md", shop, &server.database());

    let staging = server.database();
    shop.exec("ALTER DATABASE Shop_1 SET ALLOW_SNAPSHOT_ISOLATION ON");
    shop.exec("CREATE INDEX ByCustomer ON Orders (CustomerID) INCLUDE (Total)");
    write_job_of(include_str!("../docs/reporting.md"));
    follow("docs/reporting.md", shop, &staging);
    assert_eq!(staging.count("report.Orders"), 4);
}

fn the_first_job_and_the_readme(shop: &Database, staging: &Database) {
    let page = follow("docs/first-job.md", shop, staging);
    let job = fs::read_to_string("stagecopy.toml").unwrap();
    assert!(page.contains(&job), "the page shows another job file than:\n{job}");

    shop.exec(
        "INSERT INTO Orders VALUES (5, 2, 18.50, GETDATE(), NULL); UPDATE Orders SET Total = 9, UpdateDT = GETDATE() WHERE ID = 1;
         DELETE FROM Orders WHERE ID = 2; UPDATE Products SET Price = 4.25 WHERE Code = 'TEA'",
    );
    follow("README.md", shop, staging);
}

#[test]
fn the_warehouse_page_shows_the_script_that_is_tested() {
    let (_comment, script) = include_str!("../examples/warehouse/dimension.sql").split_once('\n').unwrap();
    assert!(include_str!("../docs/warehouse.md").contains(script));
}

//! What Microsoft documents of its releases, tiers and permissions. The sandbox only plays those parts.

use crate::{
    lab::{Lab, Outcome},
    sharing::many_databases::{PUBLISH, TENANT, job_of_databases, job_of_tenants, statuses, tenants, values},
};

tests![
    a_new_tenant_cannot_lock_the_others_out,
    the_guard_against_escalation_does_not_block_a_trigger_switch,
    a_pattern_needs_the_whole_list_of_databases,
    a_new_schema_goes_to_dbo_if_the_login_may_give_it,
    check_warns_of_schemas_with_different_owners,
    a_columnstore_needs_a_release_and_a_tier_that_have_it,
    an_unreadable_secondary_fails_at_once,
    an_old_release_is_refused_in_words,
    check_says_what_a_first_load_does_to_the_log,
];

const GUARD: &str = "WITH (UPDLOCK, HOLDLOCK) WHERE 1 = 0";

fn statements(lab: &Lab) -> Vec<String> {
    let sandbox = lab.server.sandbox.as_ref().unwrap();
    let first = sandbox.requests();
    lab.run();
    sandbox.statements_since(first)
}

fn a_new_tenant_cannot_lock_the_others_out(lab: &Lab) -> Outcome {
    lab.sandbox("show the statements it got")?;
    for settings in ["", "key = []"] {
        let lab = &lab.another();
        lab.seed_many(6000);
        lab.target.exec("DROP TABLE T");
        lab.all_tables(&format!("constants = {{ Tenant = 'A' }}\n{settings}"));
        let statements = statements(lab);
        let first = |words| statements.iter().position(|text| text.contains(words)).expect(words);
        assert!(first(GUARD) < first("INSERT BULK") && !statements[first("INSERT BULK")].contains("TABLOCK"));
    }
    Ok(())
}

fn the_guard_against_escalation_does_not_block_a_trigger_switch(lab: &Lab) -> Outcome {
    lab.sandbox("show the statements it got")?;
    lab.seed_many(6000);
    lab.target.exec("DROP TABLE T; CREATE TABLE T (Tenant nvarchar(100), ID int, PRIMARY KEY (Tenant, ID)); CREATE TABLE Seen (N int)");
    lab.target.exec("CREATE TRIGGER Watch ON T AFTER INSERT AS DELETE FROM Seen");
    lab.all_tables("constants = { Tenant = 'A' }\ntriggers = 'disable'");
    assert!(!statements(lab).iter().any(|text| text.contains(GUARD)));
    assert_eq!(lab.target.count("T"), 6000);
    Ok(())
}

fn a_pattern_needs_the_whole_list_of_databases(lab: &Lab) -> Outcome {
    let (sandbox, [a, b]) = (lab.sandbox("hide databases")?, tenants(lab));
    sandbox.deny("VIEW ANY DATABASE");
    job_of_tenants(lab, TENANT);
    lab.run_fails(&["[databases-hidden]", "GRANT VIEW ANY DATABASE"]);
    job_of_databases(lab, &format!("databases = ['{}', '{}']", a.name, b.name), TENANT);
    lab.run();
    assert_eq!(values(lab, "T"), "a1 a2 b1 b2");

    sandbox.set_property("EngineEdition", "5");
    job_of_tenants(lab, TENANT);
    lab.run();
    let job = std::fs::read_to_string(lab.path("stagecopy.toml")).unwrap();
    let in_a_user_database = job.replacen(&lab.server.connection, &a.connection_string(), 1);
    std::fs::write(lab.path("stagecopy.toml"), in_a_user_database).unwrap();
    lab.run_fails(&["[databases-hidden]", "only in master"]);
    Ok(())
}

fn a_new_schema_goes_to_dbo_if_the_login_may_give_it(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("take a role away")?;
    lab.seed_source(1);
    lab.all_tables("target = 'one.*'");
    assert!(statements(lab).iter().any(|text| text.contains("= 1 EXEC (N'CREATE SCHEMA [one] AUTHORIZATION dbo')")));
    sandbox.deny("db_owner");
    lab.all_tables("target = 'two.*'");
    lab.run();
    assert_eq!([lab.target.count("one.T"), lab.target.count("two.T")], [1, 1]);
    Ok(())
}

fn check_warns_of_schemas_with_different_owners(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("give a schema another owner")?;
    lab.seed_source(1);
    lab.all_tables(PUBLISH);
    lab.run();
    assert!(!lab.text(&["check"]).exits(0).stdout.contains("owners"));
    sandbox.set_property("owner of history", "7");
    lab.text(&["check"]).exits(0).says(&["the schemas report and history have different owners"]);
    Ok(())
}

fn a_columnstore_needs_a_release_and_a_tier_that_have_it(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("play another release")?;
    lab.source.exec("CREATE TABLE T (ID int PRIMARY KEY, Body nvarchar(max)); CREATE TABLE U (ID int PRIMARY KEY)");
    lab.all_tables("storage = 'columnstore'");
    sandbox.set_property("ServiceObjective", "S2");
    assert_eq!(statuses(&lab.run_fails(&["[storage-unfit]", "S2"])), "failed failed");
    sandbox.set_property("ServiceObjective", "S3");
    sandbox.set_property("ProductMajorVersion", "13");
    assert_eq!(statuses(&lab.run_fails(&["cannot hold the column Body"])), "failed ok");
    assert!(!lab.target_has("T"));
    sandbox.set_property("ProductMajorVersion", "14");
    lab.run();
    Ok(())
}

fn an_unreadable_secondary_fails_at_once(lab: &Lab) -> Outcome {
    let (sandbox, [a, b]) = (lab.sandbox("refuse a login")?, tenants(lab));
    job_of_tenants(lab, TENANT);
    sandbox.fail_logins(&b.name, 10, Some(976));
    let output = lab.run_fails(&["[cannot-connect]", "connect to the primary"]);
    assert_eq!(output.of(&a)["status"], "ok");
    assert!(sandbox.logins_left_to_fail() >= 8 && !output.stderr.contains("trying again"), "{}", output.stderr);
    Ok(())
}

fn an_old_release_is_refused_in_words(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("play another release")?;
    lab.seed_source(1);
    sandbox.set_property("@@VERSION", "Microsoft SQL Server 2014 (SP3) - 12.0.6024.0 (X64)");
    lab.json(&["run"]).exits(3).says(&["it is SQL Server 2014", "2016 or later"]);
    for version in ["Microsoft SQL Server 2016 (SP3) - 13.0.6300.2 (X64)", "Microsoft SQL Azure (RTM) - 12.0.2000.8"] {
        sandbox.set_property("@@VERSION", version);
        lab.run();
    }
    Ok(())
}

fn check_says_what_a_first_load_does_to_the_log(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("play a recovery model")?;
    lab.seed_many(100_000);
    let tells = || lab.text(&["check"]).exits(0).stdout.contains("writes every row to the transaction log");
    assert!(!tells());
    sandbox.set_property("recovery_model", "1");
    assert!(tells());
    lab.run();
    assert!(!tells());
    Ok(())
}

//! Keys of ADO.NET, ODBC, OLE DB and JDBC that we do not act on, as `Pair::name` spells them.

/// These tune another driver's internals, and change nothing that is read or written.
const WITHOUT_EFFECT: &str = "\
    driver provider pooling minpoolsize maxpoolsize poolblockingperiod connectionlifetime loadbalancetimeout \
    persistsecurityinfo multipleactiveresultsets marsconnection commandtimeout connectretrycount \
    connectretryinterval enlist transparentnetworkipresolution multisubnetfailover autotranslate \
    ipaddresspreference typesystemversion \
    oledbservices useprocedureforprepare tagwithcolumncollationwhenpossible datatypecompatibility generaltimeout \
    usefmtonly asynchronousprocessing localeidentifier \
    sendstringparametersasunicode sendtimeasdatetime selectmethod responsebuffering lastupdatecount xopenstates \
    querytimeout cancelquerytimeout sockettimeout locktimeout statementpoolingcachesize disablestatementpooling \
    serverpreparedstatementdiscardthreshold enableprepareonfirstpreparedstatementcall preparemethod \
    usebulkcopyforbatchinsert delayloadinglobs maxresultbuffer datetimeparametertype jaasconfigurationname";

/// These ask for something that we do not do. They are accepted with an empty value, which Windows' dialogs write.
const UNSUPPORTED: &str = "\
    columnencryptionsetting columnencryption networklibrary network net failoverpartner failoverpartnerspn \
    attachdbfilename initialfilename userinstance dsn serverspn currentlanguage language extendedproperties \
    oldpassword replicationservernameconnectoption authenticationscheme domain realm sslprotocol";

pub(super) enum Verdict {
    Harmless,
    /// The text tells the user what to do instead.
    Refused(&'static str),
    Unknown,
}

/// `word` is the value, in lower case and without spaces.
pub(super) fn judge(name: &str, word: &str) -> Verdict {
    let is_in = |names: &str| names.split(' ').any(|known| known == name);
    match (name, word) {
        ("columnencryptionsetting" | "columnencryption", "disabled")
        | ("networklibrary" | "network" | "net", "dbmssocn")
        | ("authenticationscheme", "nativeauthentication" | "javakerberos")
        | ("sslprotocol", "tls" | "tlsv1.2") => Verdict::Harmless,
        ("truststore" | "truststorepassword" | "truststoretype", _) => {
            Verdict::Refused("export the certificate to a file, and give that as ServerCertificate")
        }
        _ if is_in(WITHOUT_EFFECT) || (is_in(UNSUPPORTED) && word.is_empty()) => Verdict::Harmless,
        _ if is_in(UNSUPPORTED) => Verdict::Refused("take it out"),
        _ => Verdict::Unknown,
    }
}

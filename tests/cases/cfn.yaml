# Cases for the CloudFormation helpers. tests/blackbox/host/compat.rs describes the keys. Scripts run in /srv.

signal a resource: {run: cfn-signal --stack wx --resource Head $AT}
signal an exit code: {run: cfn-signal -e 3 --stack wx --resource Head -r dropped $AT}
signal a negative exit code: {run: cfn-signal -e -1 --stack wx --resource Head $AT}
signal false with exit code 0: {run: cfn-signal -e 0 -s false --stack wx --resource Head $AT}
signal with an id and abbreviated options: {run: cfn-signal --i 'my id' --sta=wx --res Head $AT}
signal with a repeated option: {run: cfn-signal -e 1 -e 0 --stack other --stack wx --resource Head $AT}
signal as the role: {run: cfn-signal --role $ROLE --stack wx --resource Head $AT}
signal with keys: {run: cfn-signal --access-key $KEY --secret-key $SECRET --stack wx --resource Head $AT}
signal with a wrong secret: {run: cfn-signal --access-key $KEY --secret-key x --stack wx --resource Head $AT 2>&1}
signal ignores keys in the environment:
  run: AWS_ACCESS_KEY_ID=$KEY AWS_SECRET_ACCESS_KEY=$SECRET cfn-signal --stack wx --resource Head $AT
signal with a credential file, which beats the role:
  before: umask 077; printf 'AWSAccessKeyId=%s\r\nAWSSecretKey=%s\r\n' $KEY $SECRET >/run/keys
  run: cfn-signal -f /run/keys --role absent --stack wx --resource Head $AT
signal with a credential file that others can read:
  before: printf 'AWSAccessKeyId=%s\nAWSSecretKey=%s\n' $KEY $SECRET >/run/keys
  run: cfn-signal -f /run/keys --stack wx --resource Head $AT 2>&1 | sed -n 1p
signal through a proxy:
  run: cfn-signal --stack wx --resource Head --region eu-west-1 --url http://aws.invalid --http-proxy $URL
signal a resource that is complete: {run: cfn-signal --stack wx --resource Done $AT 2>&1}
signal an unknown stack: {run: cfn-signal --stack nope --resource Head $AT 2>&1}
signal a handle: {run: cfn-signal -d 'some data' -r '-a reason' "$HANDLE"}
signal a handle's default reason: {run: cfn-signal -e 1 "$HANDLE"}
signal a handle in base64: {run: cfn-signal -s false -r why "$(printf %s "$HANDLE" | base64)"}
signal an altered handle: {run: cfn-signal "$HANDLE"x}
signal something that is no handle: {run: cfn-signal nonsense}
signal both a handle and a resource: {run: cfn-signal --resource Head "$HANDLE" 2>&1}
signal nothing: {run: cfn-signal 2>&1 | sed -n 1p}
signal a resource without its stack: {run: cfn-signal --resource Head 2>&1 | sed -n 1p}
signal with options that cannot be parsed: {run: "cfn-signal -e '' $HANDLE; echo $?; cfn-signal -s yes; echo $?; cfn-signal --nope"}

get all metadata: {metadata: {a: {b: [1, "é", true]}}, run: "cfn-get-metadata -s wx -r Head $AT | sed 's/, $/,/'"}
get a nested string: {metadata: {a: {b: "text \n"}}, run: "cfn-get-metadata -s wx -r Head -k a.b $AT | cat -A"}
get a key with a dot: {metadata: {a.b: {c: {d: e}}}, run: 'cfn-get-metadata -s wx -r Head -k "a\.b.c" $AT'}
get a missing key: {metadata: {a: b}, run: cfn-get-metadata -s wx -r Head -k c $AT 2>&1}
get an empty value: {metadata: {a: ""}, run: cfn-get-metadata -s wx -r Head -k a $AT 2>&1}
get from a resource without metadata: {run: cfn-get-metadata -s wx -r Bare $AT 2>&1}
get from an unknown resource: {run: cfn-get-metadata -s wx -r Nope --role $ROLE $AT 2>&1}
get without a resource: {run: cfn-get-metadata -s wx 2>&1 | sed -n 1p}

init from the stack:
  config: {files: {/srv/a: {content: text}}}
  run: cfn-init -v -s wx -r Head $AT; python3 -m json.tool /var/lib/cfn-init/data/metadata.json
init from stdin: {config: {files: {/srv/a: {content: text}}}, run: cfn-init - </run/m.json}
init from a file and a stack: {run: cfn-init -s wx /run/m.json 2>&1 | sed -n 1p}
init from nowhere: {run: cfn-init 2>&1 | sed -n 1p}
init from a missing file: {run: cfn-init /run/absent}
init from broken JSON: {run: "echo '{' | cfn-init -"}
init from a resource without metadata: {run: cfn-init -s wx -r Bare $AT 2>&1}
init without the key: {metadata: {other: 1}, run: cfn-init /run/m.json 2>&1}
init with an empty key: {init: {}, run: cfn-init -s wx -r Head $AT 2>&1}
init without a config called config: {init: {other: {files: {/srv/a: {content: text}}}}}
init ignores unknown keys and managers:
  config: {nonsense: 1, packages: {brew: {a: []}}, services: {launchd: {a: {}}}, files: {/srv/a: {content: x, colour: red}}}
init logs each command:
  config: {commands: {greet: {command: echo hello; echo there >&2}}}
  run: |
    cfn-init /run/m.json; grep -cE '^[-0-9]{10} [:0-9]{8},[0-9]{3} \[INFO\] Command greet succeeded$' /var/log/cfn-init.log
    grep -oP 'P\d+ \[INFO\] \t\K.*' /var/log/cfn-init-cmd.log

sets nest and repeat:
  init: &sets
    configSets: {default: [b, {ConfigSet: inner}, [a, [b]]], inner: [a, a], one: b}
    a: {commands: {x: {command: echo a >>order}}}
    b: {commands: {x: {command: echo b >>order}}}
sets by name: {init: *sets, run: "cfn-init -c one,inner /run/m.json"}
sets fail only when an unknown one is reached: {init: *sets, run: "cfn-init -c 'one, inner' /run/m.json 2>&1"}
sets imply no default:
  init: {configSets: {one: [config]}, config: {commands: {x: {command: touch ran}}}}
  run: cfn-init /run/m.json 2>&1
sets in a circle:
  init: {configSets: {default: [a], p: [{ConfigSet: q}], q: [{ConfigSet: p}]}, a: {commands: {x: {command: touch ran}}}}
sets with an unknown config:
  init: {configSets: {default: [a], unused: [b]}, a: {commands: {x: {command: touch ran}}}}
  run: cfn-init /run/m.json 2>&1
sets with an unknown set:
  init: {configSets: {default: [a, {ConfigSet: nope}]}, a: {commands: {x: {command: touch ran}}}}
  run: cfn-init /run/m.json 2>&1
sections run in their order:
  before: echo packed >/run/f; tar -C /run -cf /run/a.tar f
  config:
    commands: {x: {command: "cat f >seen; id -Gn zed >>seen"}}
    files: {/srv/f: {content: "written\n", owner: zed, group: crew}}
    sources: {/srv: /run/a.tar}
    users: {zed: {groups: [crew]}}
    groups: {crew: {}}

commands run in code point order:
  config: {commands: {a: {command: echo a >>o}, B: {command: echo B >>o}, "2": {command: echo 2 >>o}, "10": {command: echo 10 >>o}}}
commands in a list get no shell: {config: {commands: {x: {command: [touch, "a b", "$HOME;"]}}}}
commands stop at the first failure:
  config: {commands: {a: {command: touch a}, b: {command: exit 7}, c: {command: touch c}}}
  run: cfn-init /run/m.json 2>&1 | sed -n 1p
commands ignore errors for each spelling of true:
  config:
    commands:
      a: {command: "false", ignoreErrors: true}
      b: {command: "false", ignoreErrors: " Yes "}
      c: {command: "false", ignoreErrors: "1"}
      d: {command: "touch d; false", ignoreErrors: "on"}
      e: {command: touch e}
commands that cannot start are fatal even so: {config: {commands: {a: {command: [/absent], ignoreErrors: "true"}, b: {command: touch b}}}}
commands have tests:
  before: mkdir d; touch d/here
  config:
    commands:
      a: {test: exit 1, command: touch a}
      b: {test: [test, -e, here], cwd: /srv/d, command: touch b}
      c: {test: 'test "$X" = 1', env: {X: "1"}, command: ">c"}
commands get only their env:
  config: {commands: {a: {command: "echo $X,$OUTER,$HOME >a", env: {X: "y z"}}, b: {command: "echo $OUTER >b", env: {}}}}
  run: OUTER=outer cfn-init /run/m.json
commands expand a tilde:
  before: mkdir -p home/d
  config: {commands: {a: {command: pwd >here, cwd: "~/d"}}}
  run: HOME=/srv/home cfn-init /run/m.json
commands in a missing directory: {config: {commands: {a: {command: touch /srv/a, cwd: /absent, ignoreErrors: true}}}}
commands need a command: {config: {commands: {a: {test: "true"}}}, run: cfn-init /run/m.json 2>&1 | sed -n 1p}
commands keep the caller's mask: {config: {commands: {a: {command: umask >mask, waitAfterCompletion: forever}}}, run: umask 027; cfn-init /run/m.json}
commands take defaults:
  config: {commands: {a: {defaults: [echo, '{"command": "echo $A $B >a", "env": {"A": "1", "B": "1"}}'], env: {B: "2"}}}}

files with modes:
  config:
    files:
      /srv/a: {content: x, mode: "000600"}
      /srv/new/deep/b: {content: "é\n", mode: "755"}
      /srv/c: {content: x}
      /srv/d: {content: x, mode: "004750"}
files follow the mask but are never for all to write: {config: {files: {/srv/d/a: {content: x}}}, run: umask 0; cfn-init /run/m.json}
files refuse a number as a mode: {config: {files: {/srv/a: {content: x, mode: 644}}}}
files keep their mode, lose their owner and leave a backup:
  before: echo old >a; chmod 640 a; chown daemon:daemon a
  config: {files: {/srv/a: {content: new}}}
files that do not change keep an older backup:
  before: printf same >a; echo older >a.bak; printf same >b; echo old >c; echo older >c.bak
  config: {files: {/srv/a: {content: same}, /srv/b: {content: same}, /srv/c: {content: new}}}
files with owners: {config: {files: {/srv/a: {content: x, owner: daemon}, /srv/b: {content: x, group: adm}}}}
files with an unknown owner:
  before: echo old >a
  config: {files: {/srv/a: {content: x, owner: nobody-here}}}
  run: cfn-init /run/m.json 2>&1 | sed -n 1p
files need an absolute path: {config: {files: {a: {content: x}}}, run: cfn-init /run/m.json 2>&1 | sed -n 1p}
files need content:
  before: echo old >a
  config: {files: {/srv/a: {content: ""}}}
  run: cfn-init /run/m.json 2>&1 | sed -n 1p
files of JSON: {config: {files: {/srv/a: {content: {k: [1, 2.5, "é😀\"", {m: null}, true]}}, /srv/b: {content: [a]}, /srv/c: {content: 7}}}}
files in base64: {config: {files: {/srv/a: {content: " e3t4\nfX0A/w==\n", encoding: base64, context: {x: y}}}}}
files in broken base64: {before: echo old >a, config: {files: {/srv/a: {content: e3t4f, encoding: base64}}}}
files that are links:
  before: echo t >t; echo old >b; ln -s /srv/t c; mkdir d; touch d/kept
  config:
    files:
      /srv/a: {content: /srv/t, mode: "120640", owner: daemon}
      /srv/b: {content: /srv/t, mode: "120600"}
      /srv/c: {content: /srv/t, mode: "120777"}
      /srv/d: {content: /srv/t, mode: "120600"}
files replace a link: {before: echo t >t; chmod 600 t; ln -s t a, config: {files: {/srv/a: {content: new}}}}
files under a file: {before: touch a, config: {files: {/srv/a/b: {content: x}}}}
files from a URL:
  config:
    files:
      /srv/a: {source: $URL/plain}
      /srv/b: {source: $URL/moved/plain, context: {word: "<b>"}}
      /srv/c: {source: $URL/unused, content: wins}
files that are refused:
  before: echo old >a
  config: {files: {/srv/a: {source: $URL/private/plain}}}
files with a password:
  metadata:
    AWS::CloudFormation::Authentication: {mine: {type: Basic, username: me, password: sesame, uris: [example.invalid]}}
    AWS::CloudFormation::Init:
      config: {files: {/srv/a: {source: $URL/private/plain, authentication: mine}, /srv/b: {source: "http://example.invalid/private/plain"}}}
  run: http_proxy=$URL cfn-init /run/m.json
files from S3:
  before: |
    names='site.s3.eu-west-1.amazonaws.com s3-eu-west-1.amazonaws.com'; echo 127.0.0.1 $names >>/etc/hosts; cd /run
    openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=lab \
      -addext subjectAltName=DNS:${names/ /,DNS:} 2>/dev/null
    socat OPENSSL-LISTEN:443,bind=127.0.0.1,fork,cert=cert,key=key,verify=0 TCP:${URL#http://} >/dev/null 2>&1 &
    until ss -ltn | grep -q :443; do sleep 0.02; done
  metadata:
    AWS::CloudFormation::Authentication:
      role: {type: s3, roleName: $ROLE, buckets: [site]}
      keys: {type: S3, accessKeyId: $KEY, secretKey: $SECRET, roleName: absent}
    AWS::CloudFormation::Init:
      config:
        files:
          /srv/a: {source: "https://site.s3.eu-west-1.amazonaws.com/a%20b/key"}
          /srv/b: {source: "https://s3-eu-west-1.amazonaws.com/site/a%20b/key", authentication: keys}
  run: SSL_CERT_FILE=/run/cert REQUESTS_CA_BUNDLE=/run/cert cfn-init /run/m.json
files from S3 never use the role unasked:
  before: echo old >a
  config: {files: {/srv/a: {source: "http://site.s3.eu-west-1.amazonaws.com/a%20b/key"}}}
  run: http_proxy=$URL cfn-init /run/m.json

mustache escapes:
  config: {files: {/srv/a: {content: "{{x}} {{{x}}} {{& x}} {{ x }} [{{nope}}] {{n}} {{t}}", context: {x: "&<>\"'é", n: 3, t: true}}}}
mustache needs a context: {config: {files: {/srv/a: {content: "{{x}}."}, /srv/b: {content: "{{x}}.", context: {}}}}}
mustache sections:
  config:
    files:
      /srv/a:
        content: "{{#list}}\n  - {{.}} {{outer}}\n  {{/list}}\n{{#f}}open{{/f}} {{^none}}no{{/none}} {{#e}}x{{/e}} {{#map}}{{k}}{{/map}} {{map.k}}\n{{! a comment }}\nend {{!x}}\n"
        context: {list: [a, b], outer: o, f: "false", e: "", map: {k: v}, none: []}
mustache lists of maps, with CRLF:
  config: {files: {/srv/a: {content: "{{#u}}\r\n{{n}}={{a.b}}\r\n{{/u}}\r\n", context: {u: [{n: p, a: {b: "1"}}, {n: q}], a: {b: top}}}}}
mustache delimiters: {config: {files: {/srv/a: {content: "{{=<% %>=}}\n{{x}} <%x%> <%={{ }}=%>{{x}} {{ open", context: {x: y}}}}}
mustache with crossed sections: {before: echo old >a, config: {files: {/srv/a: {content: "{{#a}}{{#b}}{{/a}}{{/b}}", context: {}}}}}

sources of each kind:
  before: |
    mkdir -p /run/t/d; cd /run/t; echo one >d/f; chmod 750 d d/f; chown daemon d/f; ln -s d/f l; ln d/f h
    tar cf ../plain *; tar czf ../serve/gz *
    python3 -c "import bz2; open('../serve/bz', 'wb').write(bz2.compress(open('../plain', 'rb').read()))"
  config: {sources: {/srv/plain: /run/plain, /srv/gz: $URL/gz, /srv/new/bz: $URL/moved/bz}}
sources in a zip:
  before: mkdir -p /run/t/d; cd /run/t; echo one >d/f; echo two >g; chmod 751 d/f; python3 -m zipfile -c ../serve/zip d g
  config: {sources: {/srv/z: $URL/zip}}
sources go over what is there, and keep their times:
  before: echo old >f; echo kept >g; echo new >/run/f; touch -d @1000000000 /run/f; tar -C /run -cf /run/a.tar f
  config: {sources: {/srv: /run/a.tar}}
  run: cfn-init /run/m.json; cfn-init /run/m.json; stat -c %Y f
sources from GitHub's API lose their top directory:
  before: mkdir -p /run/t/repo-1a2b/d; echo one >/run/t/repo-1a2b/d/f; tar -C /run/t -czf /run/serve/tarball repo-1a2b
  config: {sources: {/srv/a: "http://github.com/moved/moved/tarball", /srv/b: "http://github.com/moved/tarball?/tarball/main"}}
  run: http_proxy=$URL cfn-init /run/m.json; echo $?; find b -type f; rm -r b
sources that climb out:
  before: echo x >/run/f; mkdir d; tar -C /run -cPf /run/a.tar --transform s,^,../, f
  config: {sources: {/srv/d: /run/a.tar}}
sources that are no archive: {before: mkdir d, config: {sources: {/srv/d: $URL/plain}}}
sources that are missing: {config: {sources: {/srv/d: /run/absent}}}

groups and users:
  config:
    groups: {crew: {gid: "451"}, band: {}}
    users: {zed: {uid: 452, groups: [crew, adm], homeDir: /srv/zed}, amy: {}}
  run: cfn-init /run/m.json; cfn-init /run/m.json; grep -E '^(zed|amy|crew|band|adm):' /etc/passwd /etc/group
groups with another id: {config: {groups: {adm: {gid: "9"}}}, run: cfn-init /run/m.json 2>&1 | sed -n 1p}
users with another id: {config: {users: {daemon: {uid: "9"}}}, run: cfn-init /run/m.json 2>&1 | sed -n 1p}
users in an unknown group: {config: {users: {zed: {groups: [nope]}}}, run: cfn-init /run/m.json 2>&1 | sed -n 1p}
users that exist have their groups replaced:
  before: useradd -G adm,disk zed; useradd -G adm amy
  config: {users: {zed: {groups: [audio], homeDir: /srv/moved}, amy: {groups: []}}}
  run: cfn-init /run/m.json; id -Gn zed; id -Gn amy; getent passwd zed

hup fires on add, update and remove:
  before: |
    mkdir -p /etc/cfn/hooks.d; cd /etc/cfn
    printf '[main]\nstack=wx\nregion: eu-west-1\nurl = %s\n' $URL >cfn-hup.conf
    hook() { printf '[%s]\ntriggers=%s\npath=Resources.%s\naction=%s\n' "$@" >>hooks.d/hooks; }
    hook all 'post.add, post.update,post.remove' Done.Metadata.a.b 'echo "$CFN_OLD_METADATA > $CFN_NEW_METADATA" >>/srv/all'
    hook updates post.update Done.Metadata 'echo "$CFN_NEW_METADATA" >>/srv/updates'
    hook time post.update Done 'echo $CFN_OLD_LAST_UPDATED $CFN_NEW_LAST_UPDATED >>/srv/time'
    hook id post.add Done.PhysicalResourceId 'echo $CFN_NEW_PHYSICAL_RESOURCE_ID >>/srv/id'
  metadata: {a: {b: one}}
  later: [{a: {b: one}}, {a: {b: [two]}}, {a: {c: other}}]
  run: cfn-hup --no-daemon
hup retries a failed action, and skips a resource in progress:
  before: |
    mkdir /run/conf; cd /run/conf; printf '[main]\nstack=wx\nregion=eu-west-1\nurl=%s\nrole=%s\n' $URL $ROLE >cfn-hup.conf
    printf '[a]\ntriggers=post.add\npath=Resources.Done.Metadata\naction=echo >>/srv/tries && test $(wc -l </srv/tries) = 2\n' >hooks.conf
    mkdir /run/other; cp cfn-hup.conf /run/other; sed 's/Done/Head/; s/tries/never/' hooks.conf >/run/other/hooks.conf
  metadata: {a: b}
  later: [{a: b}, {a: b}]
  run: cfn-hup -c /run/conf --no-daemon; cfn-hup -c /run/other --no-daemon
hup reads Python's INI:
  before: |
    mkdir -p /etc/cfn/hooks.d; cd /etc/cfn; printf '# a comment\r\n[main]\r\nStack=wx\r\nregion=eu-west-1\r\nurl=%s\r\n' $URL >cfn-hup.conf
    printf '[DEFAULT]\nfile=/srv/out\n[a]\ntriggers: post.add\npath=Resources.Nope\n; gone\n[partial]\naction=touch /srv/no\n' >hooks.conf
    printf '[a]\npath=Resources.Done.Metadata\naction=echo "1=a:b #c" 100%%%% >%%(file)s\n  echo \\"two\\" >>%%(file)s\n' >hooks.d/more
  metadata: {a: b}
  run: cfn-hup --no-daemon
hup without a hook: {before: "mkdir /etc/cfn; printf '[main]\\nstack=wx\\n' >/etc/cfn/cfn-hup.conf", run: cfn-hup --no-daemon}
hup without a stack: {before: "mkdir /etc/cfn; echo '[main]' >/etc/cfn/cfn-hup.conf", run: cfn-hup --no-daemon}
hup without a directory: {run: cfn-hup --no-daemon}

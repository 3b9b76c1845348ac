// The request as code to paste. The key is read from the environment, and never written out.

export function asCurl(url, body, keyed) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = keyed ? ' -H "authorization: Bearer $TYPESAFE_API_KEY"' : "";
  return `curl ${quoted(url)} -H 'content-type: application/json'${key} --data-binary ${quoted(body)}\n`;
}

export function asPython(url, body, keyed) {
  const key = keyed ? ', "authorization": "Bearer " + os.environ["TYPESAFE_API_KEY"]' : "";
  // In a raw string, JSON stands as it is. A quote in it is always inside a string, where an escape means the same.
  return `import json${keyed ? "\nimport os" : ""}
import urllib.request

body = r'''${body.replaceAll("'''", "\\u0027\\u0027\\u0027")}'''
headers = {"content-type": "application/json"${key}}
with urllib.request.urlopen(urllib.request.Request(${JSON.stringify(url)}, body.encode(), headers)) as reply:
    print(json.dumps(json.load(reply)["answers"], indent=2))
`;
}

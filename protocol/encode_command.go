package protocol

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/memcas/memcas/store"
)

const prefixMemLimitFailed = "MEMLIMIT_ADJUST_FAILED "

// reply answers r with a line of text, or with a packet that holds status and text.
func (o *Output) reply(r *Request, status binaryStatus, text string) {
	isQuiet := r.format.options&quiet != 0
	switch {
	case r.format.style != styleBinary && !isQuiet:
		o.line(text)
	case r.format.style == styleBinary && (!isQuiet || status != statusOK):
		o.packet(&r.format, status, "", text)
	}
}

// Done tells the client that r has been carried out. It also ends the lines
// that [Output.Stat] or [Output.Listed] gave.
func (o *Output) Done(r *Request) {
	text := wordOK
	switch {
	case r.format.style == styleBinary && r.Command == Login:
		text = "Authenticated"
	case r.format.style == styleBinary:
		text = ""
	case r.Command == Login:
		text = wordStored
	case r.Command == Stats:
		text = wordEnd
	case r.Command == ResetStats:
		text = wordReset
	case r.Command == ListKeys:
		text = r.listing.end()
	}
	o.reply(r, statusOK, text)
}

// Refused tells the client that the server does not allow r: the command is
// turned off, the login is wrong, the statistics do not exist, or too many wait.
func (o *Output) Refused(r *Request) {
	if r.format.style == styleBinary {
		status := statusAuthError
		if r.Command == Stats {
			status = statusNotFound
		}
		o.reply(r, status, status.message())
		return
	}
	text := wordError
	switch r.Command {
	case Wait:
		text = lineTooManyWaiters
	case Login:
		text = wordClientError + " authentication failure"
	case Flush:
		text = wordClientError + " flush_all not allowed"
	case Shutdown:
		text = wordServerError + ": shutdown not enabled"
	case ListKeys:
		text = [...]string{
			listCachedump: wordClientError + " stats cachedump not allowed",
			listMetadump:  wordError + " metadump not allowed",
			listMgdump:    wordError + " key dump not allowed",
		}[r.listing]
	}
	o.reply(r, statusOK, text)
}

// Failed tells the client why r could not be carried out.
func (o *Output) Failed(r *Request, err error) {
	text := oneLine(err.Error())
	switch {
	case r.format.style == styleBinary:
	case r.Command == MemLimit || r.Command == PinMemLimit:
		text = prefixMemLimitFailed + text
	default:
		text = wordServerError + " " + text
	}
	o.reply(r, statusNotApplied, text)
}

// Stat gives one line of the statistics that r asked for. Clients split such
// lines at spaces, so a space in the value is sent as %20.
func (o *Output) Stat(r *Request, name, value string) {
	value = strings.ReplaceAll(oneLine(value), " ", "%20")
	if r.format.style == styleBinary {
		o.packet(&r.format, statusOK, name, value)
	} else {
		o.line(wordStat + " " + name + " " + value)
	}
}

// BeginListing starts the list of keys that r asked for. It is called again during a long
// search, so that the client does not time out.
func (o *Output) BeginListing(r *Request) {
	if r.listing != listCachedump {
		o.line(wordOK)
	}
}

// Listed gives one line of the list of keys that r asked for. A key that would
// break the line is escaped.
func (o *Output) Listed(r *Request, item store.Item, now time.Time) {
	plain := isPlainKey([]byte(item.Key))
	var deadline int64
	if item.TTL != 0 {
		deadline = now.Add(item.TTL).Round(time.Second).Unix()
	}
	switch {
	case r.listing == listMetadump:
		if item.TTL == 0 {
			deadline = -1
		}
		o.buf = fmt.Appendf(o.buf, "key=%s exp=%d la=%d cas=%d fetch=%s cls=%d size=%d flags=%d ",
			escapeKey(item.Key), deadline, now.Add(-item.Idle).Unix(), item.Token,
			fetched(item.State), onlyClass, len(item.Key)+item.Size, item.Flags)
		o.buf = append(appendTxnFields(o.buf, &item), '\n')
	case r.listing == listMgdump && plain:
		o.line("mg " + item.Key)
	case r.listing == listMgdump:
		o.line("mg " + base64.StdEncoding.EncodeToString([]byte(item.Key)) + " b")
	default:
		if !plain {
			item.Key = escapeKey(item.Key)
		}
		o.buf = fmt.Appendf(o.buf, "ITEM %s [%d b; %d s]\r\n", item.Key, item.Size, deadline)
	}
}

// escapeKey percent-encodes all but letters, digits and "-._~".
func escapeKey(key string) string { return strings.ReplaceAll(url.QueryEscape(key), "+", "%20") }

// end returns the line that ends the listing.
func (l listing) end() string {
	if l == listMgdump {
		return metaMiss
	}
	return wordEnd
}

// Denied appends the reply to a request that the user has no right to make.
func (o *Output) Denied(r *Request) {
	if r.format.style == styleBinary {
		o.reply(r, statusDenied, reasonDenied)
	} else {
		o.reply(r, statusOK, lineDenied)
	}
}

// Nodes appends the reply to [ListNodes] in ElastiCache's form: a version, and
// "name|ip|port" for each "host:port" in addrs. Clients use either of the first two
// fields, so the host stands in both.
func (o *Output) Nodes(version int64, addrs []string) {
	var nodes []string
	for _, addr := range addrs {
		if host, port, err := net.SplitHostPort(addr); err == nil {
			nodes = append(nodes, host+"|"+host+"|"+port)
		}
	}
	if len(nodes) == 0 {
		o.line(wordServerError + " this server has no address to advertise")
		return
	}
	body := fmt.Sprintf("%d\n%s\n", version, strings.Join(nodes, " "))
	o.line(fmt.Sprintf("CONFIG cluster 0 %d", len(body)))
	o.line(body)
	o.line(wordEnd)
}

package protocol

import (
	"fmt"
	"net"
	"strings"
)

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
	o.line("END")
}

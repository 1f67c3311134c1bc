package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/internal/textfile"
	"github.com/memcas/memcas/internal/txn"
)

var txnCommand = command{
	name: "txn", args: "[FILE]", max: 1,
	summary:  "Run a transaction from a JSON file or standard input, and print its receipt",
	examples: "txn sale.json\ntxn <<< '{\"steps\": [{\"op\": \"decr\", \"key\": \"pin:from\"}, {\"op\": \"incr\", \"key\": \"pin:to\"}]}'",
	setup:    func(*pflag.FlagSet) action { return runTxn },
}

func runTxn(ctx context.Context, s *session, args []string) error {
	path := "-"
	if len(args) > 0 {
		path = args[0]
	}
	body, err := readText(ctx, path)
	if err != nil {
		return usageError("%v", err)
	}
	t, err := txn.Parse(body)
	if err != nil {
		return usageError("the transaction is invalid: %v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, t.Wait+writeTimeout)
	defer cancel()
	receipt, err := s.client.TxnJSON(ctx, body)
	if receipt == nil {
		return err
	}
	asJSON := output{json: true}
	if err != nil {
		return errors.Join(err, asJSON.print(json.RawMessage(receipt), ""))
	}
	return asJSON.printWriteResult(json.RawMessage(receipt), "")
}

// readText returns the text of a file, or for "-", of standard input.
func readText(ctx context.Context, path string) (data []byte, err error) {
	if path == "-" {
		data, err = readValue(ctx, path)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	return textfile.Decode(data)
}

// Command checker reads a history of calls on counters as JSON, and prints porcupine's verdict.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

type call struct {
	Counter uint64
	IsWrite bool
	Call    int64
	Return  int64
	// Nil if the caller never learned the outcome.
	Value *uint64
}

var counters = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byCounter := map[uint64][]porcupine.Operation{}
		for _, operation := range history {
			counter := operation.Input.(call).Counter
			byCounter[counter] = append(byCounter[counter], operation)
		}
		return slices.Collect(maps.Values(byCounter))
	},
	Init: func() any { return uint64(0) },
	Step: func(state, input, _ any) (bool, any) {
		count, made := state.(uint64), input.(call)
		if made.IsWrite {
			count++
		}
		return made.Value == nil || *made.Value == count, count
	},
}

func main() {
	var calls []call
	if err := json.NewDecoder(os.Stdin).Decode(&calls); err != nil {
		log.Fatal(err)
	}
	history := make([]porcupine.Operation, len(calls))
	for at, made := range calls {
		history[at] = porcupine.Operation{Input: made, Call: made.Call, Return: made.Return}
		if made.Value == nil {
			// It may take effect at any later time, or after everything else, which is never.
			history[at].Return = math.MaxInt64
		}
	}
	fmt.Println(porcupine.CheckOperationsTimeout(counters, history, 2*time.Minute))
}

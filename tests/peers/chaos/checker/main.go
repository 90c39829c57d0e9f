// Command checker reads a history of calls on banks of accounts as JSON, and prints porcupine's verdict.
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
	Bank uint64
	// Each is an account, and what is added to it.
	Steps  [][2]int64
	Call   int64
	Return int64
	// After each step. Nil if the caller never learned the outcome.
	Balances []int64
}

type accounts [3]int64

var banks = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byBank := map[uint64][]porcupine.Operation{}
		for _, operation := range history {
			bank := operation.Input.(call).Bank
			byBank[bank] = append(byBank[bank], operation)
		}
		return slices.Collect(maps.Values(byBank))
	},
	Init: func() any { return accounts{} },
	Step: func(state, input, _ any) (bool, any) {
		balances, made := state.(accounts), input.(call)
		for at, step := range made.Steps {
			account, amount := step[0], step[1]
			balances[account] += amount
			if made.Balances != nil && made.Balances[at] != balances[account] {
				return false, state
			}
		}
		return true, balances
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
		if made.Balances == nil {
			// It may take effect at any later time, or after everything else, which is never.
			history[at].Return = math.MaxInt64
		}
	}
	fmt.Println(porcupine.CheckOperationsTimeout(banks, history, 2*time.Minute))
}
